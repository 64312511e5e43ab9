"""The program for a locked waveform: demodulate, verify, look up the offsets, synthesise."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..signals import Samples
from .constellation import Array
from .cuda import DeviceFunction
from .framing.windows import Windows
from .modems import Demodulation, Measurements, Modem
from .offsets import OffsetSource


class Variant(NamedTuple):
    """The branches of a program, which the host chooses. Each variant has its own CUDA graph."""

    masked: bool  # symbols are verified one by one, since some may not match
    has_edges: bool  # a burst starts or stops near a window
    needs_mixing: bool  # a carrier is not at 0 Hz


class Result(NamedTuple):
    """On the host. Without an offset source, it has only the `measurements`."""

    measurements: Measurements
    perturbations: Tensor | None = None  # (rows, frame_len + fade), in the stream's units
    loss_db: Array | None = None  # (rows,)

    def select_rows(self, rows: slice) -> "Result":
        """Return some of the rows."""
        if self.perturbations is None or self.loss_db is None:
            return Result(self.measurements.select_rows(rows))
        return Result(
            self.measurements.select_rows(rows), self.perturbations[rows], self.loss_db[rows]
        )


def demodulate_rows(
    modem: Modem,
    samples: Tensor,
    edges: Tensor,
    sync: Tensor,
    variant: Variant,
    measure_level: bool = False,
) -> Demodulation:
    """Demodulate windows with the columns of `Sync.to_columns`.

    The windows are normalised by their predicted gain or, with `measure_level`, by their RMS.
    """
    gain = torch.complex(sync[:, 1:2], sync[:, 2:3])
    windows = Windows(
        samples,
        modem.framing,
        edges if variant.has_edges else None,
        sync[:, 3:] if variant.needs_mixing else None,
        None if measure_level else gain.abs().float(),
    )
    relative_gain = (gain / windows.level).to(torch.complex64)
    return modem.demodulate_windows(windows, sync[:, :1].float(), relative_gain, variant.masked)


class LockedProgram(nn.Module):
    """All that runs on the device for one profile, framing and budget.

    It has no branch on a tensor's value. A row that does not verify still gets a result, and the
    host discards it.
    """

    def __init__(self, modem: Modem, offsets: OffsetSource | None, device: torch.device) -> None:
        super().__init__()
        self.modem, self.offsets, self._device = modem, offsets, device
        self._functions: dict[Variant, DeviceFunction] = {}

    def forward(
        self, variant: Variant, samples: Tensor, edges: Tensor, sync: Tensor, random_bytes: Tensor
    ) -> list[Tensor]:
        """Return the `(rows, fields + 1)` measurements and loss, then any perturbations."""
        demodulation = demodulate_rows(self.modem, samples, edges, sync, variant)
        loss_db, perturbations = torch.zeros_like(edges[:, 0]), []
        if self.offsets:
            offsets, loss_db = self.offsets(demodulation, random_bytes)
            added = demodulation.synthesise_samples(offsets, demodulation.windows.level)
            perturbations.append(added[:, self.modem.framing.frame_and_fade])
        columns = [column.to(torch.complex64) for column in (*demodulation.measurements, loss_db)]
        return [torch.stack(columns, 1), *perturbations]

    def run_rows(
        self, variant: Variant, samples: Samples, edges: Array, sync: Array, random_bytes: Array
    ) -> Result:
        """Run it on host arrays, with one upload and one read-back."""
        if variant not in self._functions:
            self._functions[variant] = DeviceFunction(partial(self.forward, variant), self._device)
        table, *perturbations = self._functions[variant](
            samples, edges.astype(np.float32), sync, random_bytes
        )
        columns = table.numpy().T
        measured = Measurements(*columns[:-1].real)
        flags = {
            name: getattr(measured, name) > 0
            for name in Measurements._fields
            if name.startswith("is_")
        }
        ratio = columns[Measurements._fields.index("gain_ratio")]
        measured = measured._replace(gain_ratio=ratio, **flags)
        return (
            Result(measured, perturbations[0], columns[-1].real)
            if perturbations
            else Result(measured)
        )
