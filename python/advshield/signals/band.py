"""A frequency band in normalised frequency, with optional gaps."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from ..errors import InputError, check_positive

GUARD_FACTOR = 1.1  # frequencies beyond this multiple of a signal's bandwidth count as out of band
Gaps = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Band:
    """A band of two-sided `width` around `centre`, both in cycles per sample.

    The band wraps around at the Nyquist frequency. Each of `gaps` is a `(low, high)` interval that
    is excluded from it, as offsets from `centre` in multiples of `width`.
    """

    width: float = 1.0
    centre: float = 0.0
    gaps: Gaps = ()

    @classmethod
    def from_hz(cls, samp_rate: float, bandwidth: float, offset: float = 0.0) -> "Band":
        """Validate `bandwidth` and `offset` in Hz against `samp_rate`, and return the band."""
        check_positive("samp_rate", samp_rate)
        check_positive("bandwidth", bandwidth)
        if bandwidth > samp_rate:
            raise InputError(
                f"a bandwidth of {bandwidth:g} Hz is above the sample rate of {samp_rate:g} Hz; "
                "lower the bandwidth or correct the sample rate"
            )
        if not abs(offset) <= samp_rate / 2:  # the band itself may wrap around
            raise InputError(
                f"an offset of {offset:g} Hz is outside ±{samp_rate / 2:g} Hz; "
                "lower the offset or correct the sample rate"
            )
        return cls(bandwidth / samp_rate, offset / samp_rate)

    @classmethod
    def from_optional_hz(
        cls, samp_rate: float | None, bandwidth: float | None, offset: float = 0.0
    ) -> "Band | None":
        """Return `from_hz(...)`, or `None` if `bandwidth` is `None` or 0."""
        if not bandwidth:
            if offset:
                raise InputError("an offset needs a bandwidth; give both, or neither")
            return None
        if samp_rate is None:
            raise InputError("a bandwidth in Hz needs the sample rate; give that too")
        return cls.from_hz(samp_rate, bandwidth, offset)

    @property
    def carrier(self) -> float:
        """The tuning frequency: `centre`, or exactly 0 if that is within 6% of `width` from 0."""
        return self.centre if abs(self.centre) > 0.06 * self.width else 0.0

    def add_guard_band(self, factor: float = GUARD_FACTOR) -> "Band":
        """Return a receive filter's passband: `factor` times as wide, and without gaps."""
        return Band(min(factor * self.width, 1.0), self.centre)

    def to_report(self, samp_rate: float | None) -> dict[str, float | None]:
        """Return the width and centre in cycles per sample, and in Hz if `samp_rate` is set."""
        return {
            "width": self.width,
            "centre": self.centre,
            "bandwidth": samp_rate and self.width * samp_rate,
            "offset": samp_rate and self.centre * samp_rate,
        }

    def compute_centre_distance(self, frequency: npt.ArrayLike) -> npt.NDArray[np.float64]:
        """Return the absolute circular distance of each `frequency` from `centre`."""
        return np.abs(self._compute_centre_offset(frequency))

    def _compute_centre_offset(self, frequency: npt.ArrayLike) -> npt.NDArray[np.float64]:
        return (np.asarray(frequency, float) - self.centre + 0.5) % 1 - 0.5

    def get_bin_mask(self, fft_len: int) -> npt.NDArray[np.bool_]:
        """Return the `(fft_len,)` mask of FFT bins in the band, edges included.

        The bin nearest to `centre` is always included, so the mask is never empty.
        """
        centre_offset = self._compute_centre_offset(np.fft.fftfreq(fft_len))
        distance = np.abs(centre_offset)
        for low, high in self.gaps:
            distance[(low * self.width < centre_offset) & (centre_offset < high * self.width)] = (
                np.inf
            )
        return distance <= max(self.width / 2, distance.min()) + 1e-12
