"""Error rate and SNR penalty of the intended receiver, for the studies, the demo and `advise`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt
import torch
from scipy import signal

from ..errors import InputError, check_range
from ..protection.error_rate import ERROR_RATE
from ..signals import Samples, pulses
from ..signals.channels import Channel, make_torch_rng
from ..signals.modulations import Waveform
from ..signals.power import compute_total_energy
from .transmissions import AMPLITUDE

ROLLOFF = Waveform.rolloff  # of the RRC pulse on every link in the studies
HIGH_SNR_DB = 35.0
_RESOLUTION_DB = 0.15
_GRAY_BITS = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])


class LinkUnavailableError(InputError):
    """A link needs a file or a program that this host lacks."""


def apply_carrier_offset(samples: Samples, radians_per_sample: float) -> Samples:
    """Return `samples` with a receiver's frequency error, and an arbitrary fixed phase."""
    phase = 0.6 + radians_per_sample * np.arange(len(samples))
    return (samples * np.exp(1j * phase)).astype(np.complex64)


class SimulatedLink:
    """A transmitter's `clean` samples, and a receiver with its own synchronisation."""

    clean: Samples
    target_error_rate = ERROR_RATE  # the error rate at which the loss is measured
    snr_search_range_db = 0.0, 36.0
    seed = 0

    def measure_error_rate(self, received: Samples) -> float:
        """Demodulate `received` and return its error rate."""
        raise NotImplementedError

    def replace_loop_bw(self, loop_bw: float | None) -> "SimulatedLink":
        """Return this link with the carrier loop bandwidth `loop_bw`, if it is configurable."""
        return self

    def apply_channel(self, transmitted: Samples) -> Samples:
        """Return the noiseless receiver input: `transmitted`, scaled to the power of `clean`."""
        return transmitted * np.float32(
            math.sqrt(compute_total_energy(self.clean) / compute_total_energy(transmitted))
        )

    def _create_simulator(self, transmitted: Samples) -> Callable[[float], float]:
        """Return a function from the SNR in dB to the error rate of `transmitted`."""
        received = self.apply_channel(transmitted)
        noise = (
            np.random.default_rng(self.seed + 1).standard_normal(2 * len(transmitted)).view(complex)
        )
        rms = math.sqrt(compute_total_energy(received) / len(received) / 2)
        return lambda snr_db: self.measure_error_rate(
            (received + rms * 10 ** (-snr_db / 20) * noise).astype(np.complex64)
        )

    def simulate_error_rate(self, transmitted: Samples, snr_db: float) -> float:
        """Return the error rate of `transmitted` in AWGN at `snr_db`."""
        return self._create_simulator(transmitted)(snr_db)

    def find_required_snr_db(self, transmitted: Samples) -> float:
        """Return the SNR at which `transmitted` reaches `target_error_rate`, by bisection."""
        (low, high), simulate = self.snr_search_range_db, self._create_simulator(transmitted)
        while high - low > _RESOLUTION_DB:
            middle = (low + high) / 2
            is_above_target = simulate(middle) > self.target_error_rate
            low, high = (middle, high) if is_above_target else (low, middle)
        return (low + high) / 2

    @cached_property
    def _clean_snr_db(self) -> float:
        return self.find_required_snr_db(self.clean)

    @cached_property
    def clean_strong_error_rate(self) -> float:
        """The error rate of `clean` at `HIGH_SNR_DB`."""
        return self.simulate_error_rate(self.clean, HIGH_SNR_DB)

    def measure_loss_db(self, shielded: Samples) -> float:
        """Return the SNR penalty of `shielded` against `clean`, at equal transmit power."""
        return self.find_required_snr_db(shielded) - self._clean_snr_db


@dataclass(eq=False)
class UserLink(SimulatedLink):
    """A link with a user's `receiver`, which maps samples shaped like `clean` to an error rate."""

    clean: Samples
    receiver: Callable[[Samples], float]
    snr_search_range_db = -30.0, 60.0

    def __post_init__(self) -> None:
        self._shape, self.clean = self.clean.shape, self.clean.ravel()
        low_snr_rate, high_snr_rate = (
            self.simulate_error_rate(self.clean, snr_db) for snr_db in self.snr_search_range_db
        )
        if not high_snr_rate <= self.target_error_rate < low_snr_rate:
            raise InputError(
                f"the receiver's error rate must fall below {self.target_error_rate:g} "
                f"as the SNR rises, but it is {low_snr_rate:.2g} "
                f"at {self.snr_search_range_db[0]:g} dB "
                f"and {high_snr_rate:.2g} at {self.snr_search_range_db[1]:g} dB"
            )

    def measure_error_rate(self, received: Samples) -> float:
        check_range(
            "the receiver's error rate", rate := self.receiver(received.reshape(self._shape)), 0, 1
        )
        return float(rate)

    def try_measure_loss_db(self, shielded: Samples) -> float | None:
        """Return the SNR penalty, or `None` if `shielded` never reaches `target_error_rate`."""
        is_above_target = (
            self.simulate_error_rate(shielded.ravel(), self.snr_search_range_db[1])
            > self.target_error_rate
        )
        return None if is_above_target else self.measure_loss_db(shielded.ravel())


def measure_receiver_costs(link: SimulatedLink, shielded: Samples) -> dict[str, float | None]:
    """Return the measured loss, and the shielded and clean error rates at `HIGH_SNR_DB`.

    The loss is `None` if `shielded` misses the link's target error rate even at that SNR.
    """
    error_rate = link.simulate_error_rate(shielded, HIGH_SNR_DB)
    return {
        "measured_loss_db": link.measure_loss_db(shielded)
        if error_rate <= link.target_error_rate
        else None,
        "strong_error_rate": error_rate,
        "clean_strong_error_rate": link.clean_strong_error_rate,
    }


def make_reference_waveform(sps: float) -> Waveform:
    """Return the RRC-shaped 16QAM waveform that `measure_bit_error_rate` demodulates."""
    return Waveform("16QAM", sps, "rrc")


def apply_matched_filter(samples: Samples, sps: int, rolloff: float) -> npt.NDArray[np.complex128]:
    """Return each row after the RRC filter, without `pulses.HALF_SPAN_SYMBOLS` at either end.

    If `samples` has an RMS of `AMPLITUDE`, the output symbols have unit power.
    """
    taps = pulses.design_pulse_taps(pulses.evaluate_root_raised_cosine, rolloff, sps)
    kernel = np.array(taps / taps.sum() / AMPLITUDE, ndmin=samples.ndim)
    return signal.oaconvolve(samples, kernel, "valid", axes=-1)


def _demap_16qam(symbols: npt.NDArray[np.complex128]) -> npt.NDArray[np.int64]:
    levels = np.stack([symbols.real, symbols.imag]) * np.sqrt(10)
    return _GRAY_BITS[np.digitize(levels, (-2, 0, 2))]


def measure_bit_error_rate(
    clean: Samples, transmitted: Samples, waveform: Waveform, snr_db: float
) -> float:
    """Return the BER of uncoded 16QAM in AWGN at `snr_db`, with ideal timing, phase and gain.

    The SNR is relative to the power of `transmitted`. The reference bits come from `clean`.
    """
    sps, rms = (
        round(waveform.sps),
        AMPLITUDE * (compute_total_energy(transmitted) / compute_total_energy(clean)) ** 0.5,
    )
    received = Channel("awgn", snr_db, make_torch_rng(0))(torch.from_numpy(transmitted)[None], rms)[
        0
    ].numpy()
    clean_symbols, received_symbols = (
        apply_matched_filter(samples, sps, waveform.rolloff)[::sps] for samples in (clean, received)
    )
    received_symbols *= np.vdot(clean_symbols, clean_symbols) / np.vdot(
        clean_symbols, received_symbols
    )
    return float(np.mean(_demap_16qam(received_symbols) != _demap_16qam(clean_symbols)))
