"""Training data for the offset networks: demodulated windows, and the links to eavesdroppers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, repeat

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..protection.constellation import get_constellation
from ..protection.families import FAMILIES, estimate_first_profile, get_modem, select_offset_kind
from ..protection.framing.windows import Windows
from ..protection.keystream import KeystreamGenerator
from ..protection.modems import Demodulation
from ..protection.offsets import OffsetModel
from ..protection.profile import Profile
from ..protection.settings import DEFAULT_LOOP_BW, DETECTORS
from ..signals import FRAME_LEN, Samples
from ..signals.band import Band
from ..signals.constellations import make_psk_points, make_qam_points
from ..signals.filters import apply_spectral_gains
from ..signals.link import InterceptLink
from ..signals.modulations import MODULATIONS, Modulator, Waveform, get_scoring_class
from ..signals.resampling import resample_frames
from .augmentation import SignalMix, draw_link, draw_waveform
from .field_signals import generate_fsk, generate_ofdm_packets

GROUP_ROW_COUNT = 6  # windows that share a waveform, a budget and a link type
# Sampling weights, 1 by default. These classes are the most common or the hardest to protect.
_CLASS_WEIGHTS = {"BPSK": 4, "QPSK": 5, "8PSK": 7, "16QAM": 5, "8QAM": 2, "128QAM": 2}
_CLASS_WEIGHTS |= {"GMSK": 5, "GFSK": 5, "2FSK": 2, "4FSK": 6}
_STOCK_WAVEFORM_FRACTION = 0.45  # with the sps and the pulse that most flowgraphs use
_DEFAULT_RECEIVER_FRACTION = 0.55
_FIELD_FSK_FRACTION, _FIELD_FSK_LEN = 0.4, 16000
_MAX_SYMBOL_LEN = 16  # of FSK; more samples per symbol only add computation
_NARROW_LOOP_BW = 0.01
_MAX_RECEIVER_DRAW_COUNT = 1000  # far more than a kind that serves the waveform needs
_CROP_MARGIN = 192
_MAX_RATIO = 8  # an eavesdropper decimates a signal with a higher oversampling ratio


@dataclass(frozen=True)
class ProfiledSignal:
    """A sample stream, its estimated profile, and its true modulation class if known."""

    samples: Samples
    profile: Profile
    modulation: str | None

    def demodulate_windows(
        self, kind: str, rng: np.random.Generator, device: torch.device
    ) -> Demodulation:
        """Return the demodulation of random windows, for a random receiver that `kind` serves."""
        candidates = (_draw_receiver(self.profile, rng) for _ in range(_MAX_RECEIVER_DRAW_COUNT))
        profile = next((each for each in candidates if get_kind_name(each) == kind), None)
        if profile is None:
            raise InputError(
                f"no receiver of {self.profile.name} uses the {kind} networks; leave --part out"
            )
        framing = profile.framing
        starts = rng.integers(len(self.samples) - framing.window_len + 1, size=(GROUP_ROW_COUNT, 1))
        window_samples = torch.from_numpy(self.samples[starts + np.arange(framing.window_len)])
        windows = Windows.from_samples(window_samples, framing, profile.carrier)
        sync = get_modem(profile, framing).acquire_sync(
            windows, torch.zeros(GROUP_ROW_COUNT, 1), False
        )
        delay, gain = (x[:, None].to(device) for x in (sync.delay.float(), sync.gain))
        windows = Windows.from_samples(window_samples.to(device), framing, profile.carrier)
        return get_modem(profile, framing, device).demodulate_windows(windows, delay, gain)


def _draw_receiver(profile: Profile, rng: np.random.Generator) -> Profile:
    """Return `profile` with the default receiver, or with some of its fields stated."""
    if rng.random() < _DEFAULT_RECEIVER_FRACTION:
        return profile
    return replace(
        profile,
        detector=str(rng.choice(["coherent", "noncoherent"])),
        loop_bw=float(rng.choice([DEFAULT_LOOP_BW, 0.03, _NARROW_LOOP_BW])),
        amplifier=str(rng.choice(["any", "any", "linear"])),
    )


def analyse_transmission(samples: Samples, modulation: str | None) -> ProfiledSignal | None:
    """Return `samples` with their profile, or `None` if none is detected."""
    if not (profile := estimate_first_profile(samples)):
        return None
    padded = np.pad(samples, (0, max(profile.framing.window_len - len(samples), 0)), "wrap")
    return ProfiledSignal(padded, profile.select_constellation(0, drop_others=True), modulation)


def draw_random_bytes(
    model: OffsetModel, row_count: int, symbol_count: int, torch_rng: torch.Generator
) -> Tensor:
    """Return the random input of `model` for `row_count` windows of `symbol_count` symbols."""
    keystream = KeystreamGenerator(int(torch.randint(1 << 62, (), generator=torch_rng)))
    row_len = symbol_count * model.bytes_per_symbol
    rows = keystream.generate_rows(row_len * np.arange(row_count), row_len, model.is_antithetic)
    return torch.from_numpy(rows).to(model.device)


def list_classes(kind: str) -> list[str]:
    """Return the modulations that train the offset networks of that `kind`."""
    family = next(x for x in FAMILIES.values() if kind in (each.name for each in x.offset_kinds))
    names = [
        name for name, entry in MODULATIONS.items() if isinstance(entry.scheme, family.scheme or ())
    ]
    if kind == "fsk":
        return [name for name in names if getattr(MODULATIONS[name].scheme, "order", 0) == 2]
    if kind != "psk":
        return names
    sparse = [get_constellation(name) for name in ("BPSK", "QPSK")]
    return [name for name in names if get_constellation(name) in sparse]


def get_kind_name(profile: Profile) -> str | None:
    """Return the kind of offset networks that serves `profile`."""
    kind = select_offset_kind(profile)
    return kind.name if kind else None


def list_kind_names(profile: Profile) -> list[str]:
    """Return the kinds that serve the waveform of `profile`, with any receiver."""
    variants = (
        replace(profile, detector=x, loop_bw=_NARROW_LOOP_BW, amplifier="linear") for x in DETECTORS
    )
    names = map(get_kind_name, (profile, *variants))
    return list(dict.fromkeys(filter(None, names)))


def _generate_typical_ofdm(rng: np.random.Generator) -> Samples:
    """Return OFDM with a typical layout: often with pilots and preambles, seldom oversampled."""
    fft_len = int(rng.choice([64, 64, 64, 64, 128, 256]))
    max_carrier = round(fft_len * rng.choice([26 / 64, 26 / 64, rng.uniform(0.3, 0.43)]))
    points = (
        make_psk_points(2),
        make_psk_points(2),
        make_qam_points(4),
        make_qam_points(4),
        make_qam_points(4),
        make_psk_points(8),
        make_qam_points(16),
        make_qam_points(16),
    )[rng.integers(8)]
    symbol_count, fft_len = (
        max(6400 // fft_len, 40),
        round(fft_len * rng.choice([1, 1, 1, 1, 1.25, 1.5, 2, 2, 4])),
    )
    return generate_ofdm_packets(rng, symbol_count, fft_len, max_carrier, points, fft_len // 4)


def generate_transmissions(
    kind: str, source: ProfiledSignal | str | None, mix: SignalMix, seed: int
) -> Iterator[ProfiledSignal]:
    """Yield transmissions that the networks of `kind` serve, indefinitely.

    `source` is a transmission to repeat, a modulation name, or `None` for all classes of `kind`.
    """
    if isinstance(source, ProfiledSignal):
        yield from repeat(source)
    rng, mix = (
        np.random.default_rng(seed),
        replace(mix, paper_fraction=min(mix.paper_fraction, 0.2)),
    )
    names = [name for name in list_classes(kind) for _ in range(_CLASS_WEIGHTS.get(name, 1))]
    is_fsk = kind in ("fsk", "phase")
    for name in cycle([str(source)] if source else rng.permutation(names).tolist()):
        waveform = draw_waveform(name, rng, mix)
        if rng.random() < _STOCK_WAVEFORM_FRACTION:
            waveform = Waveform(name, rng.choice([2, 2, 4, 4, 8]), "rrc")
        if name in ("GMSK", "GFSK") and rng.random() < 0.5:  # any index that fits the sample rate
            modulation_index = np.exp(
                rng.uniform(np.log(0.35), np.log(min(waveform.sps / 2.8, 2.6)))
            )
            waveform = replace(
                waveform, deviation=modulation_index / (0.5 if name == "GMSK" else 0.8)
            )
        if kind == "ofdm":
            samples = _generate_typical_ofdm(rng)
        elif is_fsk and rng.random() < _FIELD_FSK_FRACTION:
            samples = generate_fsk(name, rng, 1, _FIELD_FSK_LEN)[0][0].astype(np.complex64)
        else:
            samples = Modulator(waveform, rng).take(round(2400 * waveform.sps))[0]
        transmission = analyse_transmission(samples, get_scoring_class(name))
        is_too_oversampled = (
            transmission and is_fsk and transmission.profile.symbol_len > _MAX_SYMBOL_LEN
        )
        if (
            transmission
            and kind in list_kind_names(transmission.profile)
            and not is_too_oversampled
        ):
            yield transmission


class EavesdropperLink:
    """A random link from `windows` to an eavesdropper, sometimes with a matched filter."""

    def __init__(
        self,
        transmission: ProfiledSignal,
        windows: Windows,
        mix: SignalMix,
        rng: np.random.Generator,
    ) -> None:
        ratio, band = windows.framing.ratio, transmission.profile.band
        self._windows, self._ratio = windows, min(max(ratio, 0.75), _MAX_RATIO)
        width = band.width * ratio / self._ratio
        self._link: InterceptLink = draw_link(Band(width), len(windows), rng, mix)
        self._matched_response = None
        pulse = getattr(transmission.profile, "pulse_shape", None)
        if pulse and pulse.kind == "rrc" and rng.random() < 0.3:
            frequency = np.fft.fftfreq(FRAME_LEN // 2) * pulse.sps * self._ratio / ratio
            self._matched_response = torch.from_numpy(pulse.compute_response(frequency)).float()
        length = round(windows.framing.working_len * self._ratio)
        margin = round(windows.framing.margin / ratio * self._ratio)
        start = int(rng.integers(margin, length - margin - FRAME_LEN // 2 - _CROP_MARGIN))
        self._length, self._crop = length, slice(start, start + FRAME_LEN // 2 + _CROP_MARGIN)

    def __call__(self, perturbation: Tensor | float, torch_rng: torch.Generator) -> Tensor:
        """Return `(rows, FRAME_LEN // 2)` received samples of the perturbed windows.

        Half frames train as well as whole ones, at half the cost.
        """
        transmitted = resample_frames(self._windows.frames + perturbation, self._length)[
            :, self._crop
        ]
        frames = self._link(transmitted, FRAME_LEN // 2, torch_rng)
        return (
            frames
            if self._matched_response is None
            else apply_spectral_gains(frames, self._matched_response.to(frames.device))
        )
