"""Reference modems, spectral measurements and random multi-transmitter scenes.

They share no code with the Shield. Frequencies and bandwidths are in cycles per sample.
"""

from dataclasses import dataclass

import numpy as np
from reference_signals import compute_iq_peak, to_db
from scipy import signal

ROLLOFF = 0.35
TAIL_SYMBOL_COUNT = 8  # zero symbols at each end of a packet, for the tails of its pulses


def compute_energy(samples):
    return np.sum(np.abs(np.asarray(samples, complex)) ** 2)


def make_square_qam(order):
    levels = np.arange(1 - order**0.5, order**0.5, 2)
    points = (levels[:, None] + 1j * levels).ravel()
    return points / points.std()


def make_apsk(*sizes_and_radii):
    """Return unit-power APSK points from one `(point_count, radius)` pair per ring."""
    points = np.concatenate(
        [
            radius * np.exp(2j * np.pi * (np.arange(size) + 0.5) / size)
            for size, radius in sizes_and_radii
        ]
    )
    return points / points.std()


def compute_rrc_response(sample_count, sps, rolloff=ROLLOFF):
    """Return the root-raised-cosine frequency response, in FFT order."""
    transition = (np.abs(np.fft.fftfreq(sample_count)) * sps - (1 - rolloff) / 2) / rolloff
    return np.cos(np.pi / 2 * np.clip(transition, 0, 1))


def mix_with_carrier(samples, centre):
    """Return `samples` shifted in frequency by `centre`, in double precision."""
    return samples * np.exp(2j * np.pi * centre * np.arange(len(samples)))


def modulate_rrc(symbols, sps, centre=0.0, level=0.2, rolloff=ROLLOFF):
    """Shape `symbols` by circular convolution with a root-raised-cosine pulse, at RMS `level`."""
    spectrum = np.tile(np.fft.fft(symbols), sps)
    shaped = level * sps * np.fft.ifft(spectrum * compute_rrc_response(len(spectrum), sps, rolloff))
    return mix_with_carrier(shaped, centre).astype(np.complex64)


def modulate_packet(symbols, sps, centre=0.0, level=0.2):
    """Modulate `symbols` with `TAIL_SYMBOL_COUNT` zeros at each end, and taper the tails."""
    samples = modulate_rrc(np.pad(symbols, TAIL_SYMBOL_COUNT), sps, centre, level)
    return samples * signal.windows.tukey(
        len(samples), TAIL_SYMBOL_COUNT * sps / len(samples)
    ).astype(np.float32)


def demodulate_rrc(samples, sps, centre=0.0, rolloff=ROLLOFF):
    """Return the matched filter's output at one sample per symbol."""
    spectrum = np.fft.fft(mix_with_carrier(samples, -centre))
    return np.fft.ifft(spectrum * compute_rrc_response(len(spectrum), sps, rolloff))[::sps]


def count_decision_errors(received, sent, points):
    """Count the nearest-point decisions that differ from `sent`, after ideal gain correction."""
    received = received * np.vdot(sent, sent) / np.vdot(sent, received)
    return np.count_nonzero(points[np.abs(received[:, None] - points).argmin(1)] != sent)


def modulate_ofdm(cells, cp_len=16, fft_len=64):
    """Return the OFDM samples of `cells`, `(symbols, carriers)`, with a null carrier at DC."""
    grid = np.zeros((len(cells), fft_len), complex)
    grid[:, get_carrier_indices(cells)] = cells
    bodies = np.fft.ifft(grid) * fft_len * 0.15 / np.sqrt(cells.shape[1])
    return np.c_[bodies[:, -cp_len:], bodies].ravel().astype(np.complex64)


def get_carrier_indices(cells):
    return np.r_[-cells.shape[1] // 2 : 0, 1 : cells.shape[1] // 2 + 1]


def demodulate_ofdm(samples, reference_cells, cp_len=16, fft_len=64):
    """Return the cells, `(symbols, carriers)`, on the carriers that `reference_cells` occupies."""
    return np.fft.fft(samples.reshape(-1, cp_len + fft_len)[:, cp_len:])[
        :, get_carrier_indices(reference_cells)
    ]


def make_band_mask(sample_count, centre, bandwidth):
    """Return the mask of the FFT bins within `centre` ± `bandwidth / 2`."""
    return np.abs((np.fft.fftfreq(sample_count) - centre + 0.5) % 1 - 0.5) < bandwidth / 2


def compute_band_energy(samples, bins):
    return compute_energy(np.fft.fft(samples * signal.windows.tukey(len(samples), 0.1))[bins])


def compute_leakage_dbc(perturbation, clean, centre, bandwidth):
    """Return the energy of `perturbation` outside 1.1 `bandwidth`, relative to that of `clean`."""
    out_of_band = ~make_band_mask(len(perturbation), centre, 1.1 * bandwidth)
    return to_db(
        compute_band_energy(perturbation, out_of_band) / compute_band_energy(clean, slice(None))
        + 1e-30
    )


def compute_in_band_psr_db(perturbation, clean, centre=0.0, bandwidth=2.0):
    in_band = make_band_mask(len(perturbation), centre, bandwidth)
    return to_db(compute_band_energy(perturbation, in_band) / compute_band_energy(clean, in_band))


@dataclass
class SceneBurst:
    start: int
    centre: float
    sps: int
    points: np.ndarray
    symbols: np.ndarray

    @property
    def span(self):
        return slice(
            self.start, self.start + (len(self.symbols) + 2 * TAIL_SYMBOL_COUNT) * self.sps
        )

    def extract_symbols(self, samples):
        return demodulate_rrc(samples[self.span], self.sps, self.centre)[
            TAIL_SYMBOL_COUNT:-TAIL_SYMBOL_COUNT
        ]

    def compute_energy(self, samples):
        """Return the energy of `samples` within this burst's time span and channel."""
        spectrum = np.fft.fft(samples[self.span])
        return compute_energy(
            spectrum[make_band_mask(len(spectrum), self.centre, (1 + ROLLOFF) / self.sps)]
        )

    def count_errors(self, samples):
        return count_decision_errors(self.extract_symbols(samples), self.symbols, self.points)


def generate_random_scene(rng, sample_count=40000):
    """Return `(samples, bursts, channels)`, where each channel is `(centre, bandwidth)`.

    One to four transmitters, up to 30 dB apart, send bursts that may step in level or hop. There
    may be a pilot, DC and a noise floor, and the peak may be at full scale.
    """
    transmitter_count, sps = rng.integers(1, 5), int(rng.choice([12, 16, 24]))
    sps = int(rng.choice([2, 4, 8, sps])) if transmitter_count == 1 else sps
    free_centres = (
        [0.0]
        if sps < 8
        else rng.permutation(np.arange(-3, 4) * 1.7 / sps if sps > 8 else [-0.25, 0, 0.25]).tolist()
    )
    samples, bursts = np.zeros(sample_count, complex), []
    for _ in range(transmitter_count):
        centres = [
            free_centres.pop()
            for _ in range(1 + (len(free_centres) > transmitter_count and rng.random() < 0.4))
        ]
        level, start = (
            10 ** (-rng.uniform(0, 24) / 20),
            int(rng.choice([0, rng.integers(sample_count // 2)])),
        )
        points = make_square_qam(int(rng.choice([4, 4, 16])))
        while True:
            symbols = rng.choice(points, int(32 * 64 ** rng.random()))[
                : (sample_count - start) // sps - 2 * TAIL_SYMBOL_COUNT
            ]
            if len(symbols) < 32 or (sample_count - start) // sps < 32 + 2 * TAIL_SYMBOL_COUNT:
                break
            burst = SceneBurst(start, rng.choice(centres), sps, points, symbols)
            samples[burst.span] += modulate_packet(
                symbols, sps, burst.centre, level * rng.choice([1, 1, 0.5])
            )
            bursts.append(burst)
            start = burst.span.stop + int(rng.choice([0, 100, 3000]))
    channels = {(burst.centre, (1 + ROLLOFF) / sps) for burst in bursts}
    min_amplitude = min(np.abs(burst.extract_symbols(samples)).mean() for burst in bursts)
    if rng.random() < 0.3 and free_centres:
        tone_frequency = free_centres.pop()
        samples += mix_with_carrier(
            np.full(sample_count, min_amplitude * rng.uniform(0.3, 3)), tone_frequency
        )
        channels.add((tone_frequency, 0.5 / sps))
    if rng.random() < 0.3:
        samples += min_amplitude * 1e-3 * rng.standard_normal(2 * sample_count).view(complex)
    samples *= rng.choice([1e-4, 0.3, 1.0]) / compute_iq_peak(samples)
    return samples.astype(np.complex64), bursts, channels
