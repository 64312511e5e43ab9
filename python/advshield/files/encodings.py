"""Sample encodings on disk: interleaved I and Q components, as floats or integers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from ..errors import InputError
from ..signals import Samples


@dataclass(frozen=True)
class Encoding:
    """A component type. `kind` is "f" (float), "i" (signed) or "u" (unsigned integer).

    An integer type's full scale represents ±1. An unsigned type has zero at the middle of its
    range.
    """

    kind: str = "f"
    bits: int = 32
    byte_order: str = "<"

    @property
    def component_dtype(self) -> np.dtype[Any]:
        """The dtype of one I or Q component on disk."""
        return np.dtype(f"{self.byte_order}{self.kind}{self.bits // 8}")

    @property
    def bytes_per_sample(self) -> int:
        """The size of one complex sample on disk."""
        return self.bits // 4

    @property
    def _full_scale(self) -> float:
        return {"f": 1, "i": 2 ** (self.bits - 1), "u": 2 ** (self.bits - 1) - 0.5}[self.kind]

    @property
    def _zero_level(self) -> float:
        return self._full_scale if self.kind == "u" else 0

    def decode_samples(self, components: npt.NDArray[Any]) -> Samples:
        """Convert interleaved I and Q `components` to complex64 samples."""
        if self.kind != "f":
            components = (
                components.astype(self._working_dtype) - self._zero_level
            ) / self._full_scale
        with np.errstate(over="ignore"):  # values beyond the range of float32 become infinite
            return components.astype(np.float32, copy=False).view(np.complex64)

    def encode_samples(self, samples: Samples) -> npt.NDArray[Any]:
        """Convert `samples` to interleaved I and Q components of `component_dtype`."""
        return self._quantise_components(samples).astype(self.component_dtype, copy=False)

    def quantise_samples(self, samples: Samples) -> Samples:
        """Return `samples` as they would be after encoding and decoding."""
        return self.decode_samples(self._quantise_components(samples))

    @property
    def _working_dtype(self) -> type:
        return np.float32 if self.bits <= 16 else np.float64

    def _quantise_components(self, samples: Samples) -> npt.NDArray[Any]:
        components = np.ascontiguousarray(samples).view(np.float32)
        if self.kind == "f":
            return components
        if (peak := np.abs(components).max(initial=0)) > 1:
            raise InputError(
                f"the signal reaches {peak:.3g}, beyond the ±1.0 full scale of {self.bits}-bit "
                "integers; write .cf32 instead"
            )
        levels = np.rint(
            components.astype(self._working_dtype) * self._full_scale + self._zero_level
        )
        return np.minimum(levels, 2 ** (self.bits - (self.kind == "i")) - 1)
