"""The paper's five channel models, differentiable, for streams and batches of frames."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..errors import check_range, get_table_entry
from .power import apply_real_gain

DEFAULT_DOPPLER = 5e-5  # cycles per sample: 10 Hz at 200 kS/s
_MULTIPATH_POWERS_DB = (0.0, -9.7, -19.2, -22.8)  # ITU-R M.1225 Pedestrian A, one sample apart
_RAY_COUNT = 32


def make_torch_rng(seed: int) -> torch.Generator:
    """Return a CPU `torch.Generator` seeded with `seed`."""
    check_range("seed", seed, 0, 2**63)
    return torch.Generator().manual_seed(int(seed))


def compute_phasor(cycles: Tensor) -> Tensor:
    """Return exp(2πj·cycles) as complex64, without loss of precision for large `cycles`."""
    angle = (2 * math.pi * cycles.frac()).float()
    return torch.complex(angle.cos(), angle.sin())


# Each fading model maps three independent unit-power scatter processes to a unit-power gain.
def _compute_rayleigh_gain(scatter: Tensor) -> Tensor:
    return scatter[0]


def _compute_rician_gain(scatter: Tensor, k_factor: float = 3.0) -> Tensor:
    return (math.sqrt(k_factor) + scatter[0]) / math.sqrt(k_factor + 1)


def _compute_nakagami_gain(scatter: Tensor) -> Tensor:
    """Return a gain with m = 2: the mean of two Rayleigh powers, and a third process as phase."""
    return scatter[:2].abs().square().mean(0).sqrt() * compute_phasor(scatter[2].real / 2)


# name: (has_multipath, fading_model)
CHANNELS: dict[str, tuple[bool, Callable[[Tensor], Tensor] | None]] = {
    "awgn": (False, None),
    "static": (True, None),
    "rayleigh": (False, _compute_rayleigh_gain),
    "rician": (False, _compute_rician_gain),
    "nakagami": (False, _compute_nakagami_gain),
}


class Channel:
    """`row_count` independent channels of unit mean power gain, whose state persists across calls.

    `snr_db` is averaged over the fading, and refers to the noise in the whole sampled band. It is a
    scalar or has one value per row; infinity adds no noise.
    """

    def __init__(
        self,
        kind: str,
        snr_db: float | Tensor,
        torch_rng: torch.Generator,
        *,
        row_count: int = 1,
        doppler: float = DEFAULT_DOPPLER,
    ) -> None:
        has_multipath, self._fading_model = get_table_entry(CHANNELS, kind, "channel")
        check_range("the Doppler shift over the sample rate", doppler, 0, 0.5)
        check_range("snr_db", float(torch.as_tensor(snr_db).min()), -100, math.inf)
        self._sample_offset = 0
        self._noise_power = 10 ** (-torch.as_tensor(snr_db).view(-1, 1) / 10)
        # NumPy's normal variates do not depend on the sizes of the calls; torch's do.
        self._noise_rng = np.random.default_rng(int(torch.randint(2**62, (), generator=torch_rng)))
        powers = 10 ** (torch.tensor(_MULTIPATH_POWERS_DB if has_multipath else (0.0,)) / 10)
        phases = torch.rand(row_count, len(powers), generator=torch_rng)
        self._taps = (powers / powers.sum()).sqrt() * compute_phasor(phases - phases[:, :1])
        self._history = torch.zeros(row_count, len(powers) - 1, dtype=torch.complex64)
        if self._fading_model:
            # Clarke's model: rays with random angles of arrival, each with its Doppler shift.
            angle, self._ray_phase = torch.rand(
                2, 3, row_count, _RAY_COUNT, 1, generator=torch_rng
            ).double()
            self._ray_doppler = doppler * torch.cos(2 * math.pi * angle)
            self._knot_spacing = int(min(max(0.005 / (doppler + 1e-12), 1), 256))

    def __call__(self, samples: Tensor, signal_rms: float | Tensor = 1.0) -> Tensor:
        """Return the channel output for `(rows, n)` `samples`, with `snr_db` re `signal_rms`."""
        sample_count, device = samples.shape[1], samples.device
        if max_delay := self._history.shape[1]:
            extended = torch.cat([self._history.to(device), samples], 1)
            self._history = extended[:, sample_count:].detach()
            taps = self._taps.to(device)
            samples = samples * taps[:, :1]
            for delay in range(1, max_delay + 1):
                samples = samples + extended[:, max_delay - delay : -delay] * taps[:, delay, None]
        if self._fading_model:
            samples = samples * self._compute_fading_gain(self._fading_model, sample_count).to(
                device
            )
        self._sample_offset += sample_count
        if not self._noise_power.any():
            return samples
        noise = torch.from_numpy(self._noise_rng.standard_normal((*samples.shape, 2), np.float32))
        component_rms = ((self._noise_power / 2).sqrt().to(device) * signal_rms).float()
        return samples + apply_real_gain(torch.view_as_complex(noise).to(device), component_rms)

    def _compute_fading_gain(
        self, fading_model: Callable[[Tensor], Tensor], sample_count: int
    ) -> Tensor:
        """Return `(rows, sample_count)` fading gains.

        The rays are summed at 200 knots per Doppler cycle, and interpolated linearly in between.
        """
        spacing = self._knot_spacing
        first_knot, skip_len = divmod(self._sample_offset, spacing)
        knots = (
            first_knot + torch.arange((skip_len + sample_count) // spacing + 2, dtype=torch.float64)
        ) * spacing
        scatter = compute_phasor(self._ray_phase + self._ray_doppler * knots).sum(2) / math.sqrt(
            _RAY_COUNT
        )
        iq_components = torch.view_as_real(fading_model(scatter)).transpose(1, 2)
        interpolated_len = (len(knots) - 1) * spacing + 1
        iq_components = functional.interpolate(
            iq_components, interpolated_len, mode="linear", align_corners=True
        )
        return torch.complex(*iq_components[..., skip_len : skip_len + sample_count].unbind(1))
