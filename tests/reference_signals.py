"""Test signals, reference measurements in NumPy and SciPy, and drivers for an `Engine`.

Frequencies and bandwidths are in cycles per sample.
"""

from itertools import cycle

import numpy as np
from gnuradio.advshield.protection.framing import Framing
from gnuradio.advshield.signals.modulations import Modulator, Waveform
from scipy import signal


def generate_signal(
    modulation="QPSK", sample_count=8192, seed=0, amplitude=0.2, **waveform_options
):
    """Return `complex64` samples of `modulation` with random data, at an RMS of `amplitude`."""
    return Modulator(Waveform(modulation, **waveform_options), seed).take(sample_count)[
        0
    ] * np.float32(amplitude)


def generate_noise(sample_count, seed=0):
    """Return circular white Gaussian noise of unit power."""
    iq_components = np.random.default_rng(seed).standard_normal(2 * sample_count) / np.sqrt(2)
    return iq_components.astype(np.float32).view(np.complex64)


def shift_frequency(samples, frequency):
    return (samples * np.exp(2j * np.pi * frequency * np.arange(len(samples)))).astype(np.complex64)


def compute_power(samples):
    """Return the mean power along the last axis."""
    return np.mean(np.abs(np.asarray(samples, complex)) ** 2, -1)


def to_db(ratio):
    return 10 * np.log10(ratio)


def compute_psr_db(clean, shielded):
    """Return the perturbation-to-signal ratio along the last axis."""
    return to_db(compute_power(np.asarray(shielded, complex) - clean) / compute_power(clean))


def compute_iq_peak(samples):
    """Return the largest magnitude of any I or Q component."""
    return max(np.abs(samples.real).max(), np.abs(samples.imag).max())


def compute_out_of_band_fraction(samples, bandwidth, centre=0.0):
    """Return the fraction of the power outside `centre` ± `bandwidth / 2`, by Welch's method."""
    frequencies, psd = signal.welch(
        samples, 1, ("kaiser", 14), min(4096, len(samples)), detrend=False, return_onesided=False
    )
    return psd[np.abs((frequencies - centre + 0.5) % 1 - 0.5) > bandwidth / 2].sum() / psd.sum()


def push_and_flush(engine, samples, marks=()):
    return np.concatenate([engine.push(samples, marks), engine.flush()])


def push_in_chunks(engine, samples, chunk_sizes):
    """Push `samples` in chunks that cycle through `chunk_sizes`, flush, and return the output."""
    outputs, offset, chunk_sizes = [], 0, cycle(chunk_sizes)
    while offset < len(samples):
        chunk_size = next(chunk_sizes)
        outputs.append(engine.push(samples[offset : offset + chunk_size]))
        assert engine.held <= engine.delay + 1024 + 32
        offset += chunk_size
    return np.concatenate([*outputs, engine.flush()])


def simulate_interception(samples, bandwidth, centre=0.0):
    """Return an eavesdropper's frames, `(frames, 1024)`, through a channel simulated in NumPy.

    The channel adds a fractional delay, phase and frequency offsets, and noise at an SNR of 18 dB.
    The receiver tunes to `centre`, and applies a brick-wall filter of `bandwidth`.
    """
    spectrum = np.fft.fft(samples) * np.exp(2j * np.pi * 411.37 * np.fft.fftfreq(len(samples)) + 1j)
    received = shift_frequency(np.fft.ifft(spectrum), 3e-4 - centre)
    received += np.float32(np.sqrt(compute_power(samples) / 63)) * generate_noise(len(received), 5)
    frames = received[: (len(received) // 1024 - 1) * 1024].reshape(-1, 1024)
    passband = np.abs(np.fft.fftfreq(1024)) <= bandwidth / 2
    return np.fft.ifft(np.fft.fft(frames) * passband).astype(np.complex64)


class LinkMethodBase:
    """A base for stub methods. It implements the method protocol except `__call__`."""

    batch_samples = 1 << 18

    def __init__(self, settings, classifier):
        pass

    def framing(self, band):
        return Framing.for_link(band)
