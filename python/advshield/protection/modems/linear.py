"""Linear modulations: PSK, QAM, APSK, PAM, OOK and any other set of points on a pulse."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...errors import InputError, check_flag
from ...signals import Samples
from ...signals.band import GUARD_FACTOR, Band
from ...signals.channels import compute_phasor
from ...signals.modulations import get_canonical_name
from ...signals.power import compute_sample_power
from ..framing import Framing, fit_burst_framing
from ..framing.windows import TAPER_FRACTION, Windows, generate_oscillator
from ..profile import declare_field, make_number_parser
from ..settings import DEFAULT_ROLLOFF, MAX_SPS, Budget
from . import MIN_VALID_FRACTION, Acquisition, Measurements
from .linear_receivers import clip_for_receivers, compute_linear_loss_db
from .masks import (
    add_tensors,
    compute_moving_average,
    dilate_mask,
    erode_mask,
    mask_below,
    mask_interior,
)
from .pilot_tones import PilotCanceller
from .point_fit import PointFit, decide_nearest, find_spectral_line, fit_points, raise_to_power
from .points import (
    Decisions,
    PointDemodulation,
    PointModem,
    PointProfile,
    remove_mean_gain,
)
from .pulses import Pulse, PulseFilter, SymbolSynchroniser, parse_pulse
from .stagger import IQ_STAGGER, StaggeredSynchroniser, estimate_staggered_frequency
from .sync_words import PHASE_COUNT, SyncWordDetector, parse_sync_words, to_digits

RUN_LEN = 13  # consecutive symbols that must match, for any of them to be valid
MIN_VALID_COUNT = 8  # symbols in a window that verifies
_BLOCK_LEN = 32  # symbols that a steady window verifies together
_EDGE_SYMBOLS = 3  # at each end of a burst get no offset; their neighbours' tails end there
_PRESENT_POWER = 0.03  # of the window's mean; less is a gap between bursts
_FOREIGN_LEN = 17  # this many consecutive invalid symbols are another signal, not a transient
_RAMP_REACH, _RAMP_POWER = 64, 0.8  # symbols so near a gap and so weak are a burst's ramp
_COARSE_CARRIER_ERROR = 0.02  # in symbol rates
_MIN_CARRIER_ERROR = 2e-3  # in cycles per window
# Scrambled PSK never has so many symbols on every second point. The second length is that by which
# such a run is shortened, since the symbols beside it may lie on those points by chance.
_SPARSER_RUN_LEN, _SPARSER_RUN_MARGIN = 65, 32
_MAX_PAYLOAD_DISTANCE = 0.9  # between its points, over that of a preamble's
_NGRAM_LEN = 15  # phase steps of a sync word; they fit between a window's taper and its frame


@dataclass(frozen=True, kw_only=True)
class LinearProfile(PointProfile):
    """`rotation` is in cycles per symbol, and `iq_stagger` in symbols."""

    family = "linear"

    sps: float = declare_field(make_number_parser(2, MAX_SPS))
    pulse: str | tuple[float, ...] = declare_field(parse_pulse)
    rolloff: float = declare_field(make_number_parser(0.05, 1), DEFAULT_ROLLOFF)
    rotation: float = declare_field(make_number_parser(-0.5, 0.5), 0.0)
    iq_stagger: float = declare_field(make_number_parser(0, 0.5), 0.0)
    sync_words: tuple[str, ...] = declare_field(parse_sync_words, ())
    scrambled: bool = declare_field(check_flag, False)

    @classmethod
    def check_fields(cls, stated: Mapping[str, Any]) -> None:
        if (stagger := stated.get("iq_stagger", 0)) not in (0, IQ_STAGGER):
            raise InputError(f"iq_stagger must be 0 or {IQ_STAGGER}, not {stagger:g}")
        if stagger and stated.get("rotation"):
            raise InputError("iq_stagger needs a rotation of 0; leave one of them out")

    def list_estimable_fields(self) -> set[str]:
        return {"rolloff"} if self.pulse in ("rrc", "rc") else set()

    @classmethod
    def convert_modulation(cls, name: str) -> dict[str, Any] | None:
        implied = {
            "PI/4-DQPSK": {"rotation": 1 / 8},
            "PI/2-BPSK": {"rotation": 1 / 4},
            "OQPSK": {"iq_stagger": IQ_STAGGER},
        }
        fields = super().convert_modulation(name)
        return fields and fields | implied.get(get_canonical_name(name), {})

    @property
    def symbol_len(self) -> float:
        return self.sps

    @cached_property
    def pulse_shape(self) -> Pulse:
        """The pulse, with the roll-off that its taps have if it is given by them."""
        if isinstance(self.pulse, str):
            return Pulse(self.pulse, 1.0 if self.pulse == "rect" else self.rolloff, self.sps)
        frequency = np.linspace(0.525, 1, 96)
        gains = np.abs(Pulse(self.pulse, 1, self.sps).compute_response(frequency))
        return Pulse(
            self.pulse, float(2 * frequency[gains > 0.05].max(initial=0.525) - 1), self.sps
        )

    def _get_constellation_name(self, index: int) -> str:
        constellation = self.constellations[index].constellation
        if self.iq_stagger:
            return f"O{constellation.name}"
        order = constellation.line_order
        is_rotating = round(abs(self.rotation) * 2 * order) % 2
        return f"pi/{order}-{constellation.name}" if is_rotating else constellation.name

    @property
    def name(self) -> str:
        return {"pi/4-QPSK": "PI/4-DQPSK", "OQPSK": "OQPSK"}.get(
            self._get_constellation_name(0), self.constellations[0].constellation.name
        )

    @property
    def band(self) -> Band:
        return Band(min((1 + self.pulse_shape.shape) / self.sps, 1.0), self.carrier)

    @cached_property
    def framing(self) -> Framing:
        return Framing.from_ratio(self.sps / 2)

    def get_burst_framing(self, sample_count: int) -> Framing:
        return fit_burst_framing(self.framing, sample_count)

    @property
    def error_power(self) -> float:
        return min(entry.constellation.error_power for entry in self.constellations)

    @property
    def has_spectral_lines(self) -> bool:
        constellation = self.constellations[0].constellation
        return not constellation.is_complete and abs(constellation.points.mean()) > 0.1

    @property
    def has_gain_reference(self) -> bool:
        return bool(self.sync_words) or super().has_gain_reference

    @property
    def has_known_symbols(self) -> bool:
        """Whether it has a preamble or sync words, which get no offsets."""
        return bool(self.preamble_len or self.sync_words)

    @property
    def has_side_lobes(self) -> bool:
        return self.pulse in ("rect", "gaussian")

    def get_matched_filter(self, budget: Budget) -> tuple[float, float] | None:
        """A staggered receiver samples twice per symbol, so it sees what the others do not."""
        return None if self.iq_stagger else (self.sps, self.pulse_shape.shape)

    def describe_waveform(self) -> str:
        names = dict.fromkeys(map(self._get_constellation_name, range(len(self.constellations))))
        pilots = "".join(f", CW pilot at {frequency:.4g}" for frequency in self.pilot_tones)
        return f"{' or '.join(names)}, {self.pulse_shape.describe_shape()}{pilots}"

    def to_report(self) -> dict[str, Any]:
        return super().to_report() | {"modulation": self._get_constellation_name(0)}


def _shift_carrier(windows: Windows, frequency: Tensor) -> Windows:
    """Return `windows` with the `(rows,)` `frequency` added to their carrier."""
    carrier = functional.pad(frequency.double()[:, None], (0, 1))
    carrier = carrier if windows.carrier is None else carrier + windows.carrier
    return Windows(windows.raw, windows.framing, windows.edges, carrier, windows.level)


def _quantise_phase_steps(values: Tensor) -> Tensor:
    """Return the rotations between adjacent `(rows, symbols)` `values`, as a sync word's digits."""
    angles = (values[:, 1:] * values[:, :-1].conj_physical()).angle().nan_to_num()
    return (angles * (PHASE_COUNT / (2 * math.pi))).round().int() % PHASE_COUNT


class LinearModem(PointModem):
    """Matched filter, symbol timing and slicers, at 2 samples per symbol."""

    profile: LinearProfile
    derotation: Tensor
    inner: Tensor  # (symbols,): 0 in the window's tapered ends

    def __init__(self, profile: LinearProfile, framing: Framing, device: torch.device) -> None:
        super().__init__(profile, framing, device)
        self.symbol_count = count = framing.working_len // 2
        self.rotation = profile.rotation
        self.filter = PulseFilter(profile.pulse_shape, count, device)
        self.taper_len = math.ceil(TAPER_FRACTION * framing.margin / profile.sps - 0.1)
        self.register_buffer("inner", mask_interior(count, self.taper_len, device))
        steps = torch.arange(count, device=device)
        self.register_buffer("derotation", compute_phasor(-profile.rotation * steps.double()))
        self.word_detector = self._build_word_detector(device) if profile.sync_words else None
        self.pilots = self._build_pilot_canceller(device) if profile.pilot_tones else None

    def _build_word_detector(self, device: torch.device) -> SyncWordDetector:
        """It compares phase steps, which do not depend on the gain or the carrier's phase."""
        rotation = round(PHASE_COUNT * self.rotation)
        words = map(to_digits, self.profile.sync_words)
        steps = [(np.diff(word) - rotation) % PHASE_COUNT for word in words]
        return SyncWordDetector(steps, _NGRAM_LEN, device)

    def _build_pilot_canceller(self, device: torch.device) -> PilotCanceller:
        profile, tones = self.profile, list(self.profile.pilot_tones)
        in_band = [
            f * profile.sps - self.rotation for f in tones if abs(f) < profile.band.width / 2
        ]
        return PilotCanceller(tones, self.framing.window_len, in_band, self.symbol_count, device)

    def cancel_pilots(self, windows: Windows) -> Windows:
        """Return `windows` without the profile's CW pilots."""
        return self.pilots.cancel_in_windows(windows) if self.pilots else windows

    def restore_fit(self, fit: PointFit) -> PointFit:
        """Return `fit` without the error that `cancel_pilots` adds to its residual."""
        if not self.pilots:
            return fit
        return fit._replace(values=self.pilots.restore_symbols(fit.values, fit.points, fit.inliers))

    def mask_payload(self, values: Tensor) -> Tensor | None:
        """Return 0 for the `(rows, symbols)` `values` in a sync word, if the profile has any."""
        if not self.word_detector:
            return None
        return 1 - self.word_detector.mask_words(_quantise_phase_steps(values), extra_len=1)

    def count_sync_ngrams(self, windows: Windows) -> int:
        values = self.sample_symbols(self.cancel_pilots(windows))[1]
        detector = self.word_detector
        return detector.count_ngrams(_quantise_phase_steps(values)) if detector else 0

    def mask_sparser_runs(self, decisions: Decisions) -> Tensor | None:
        """In a `scrambled` profile, QPSK after 8PSK is no idle payload of 8PSK."""
        slicer, order = decisions.slicer, len(decisions.slicer.points)
        if not (self.profile.scrambled and slicer.constellation.is_psk and order >= 8):
            return None
        steps = decisions.points * decisions.points.roll(1, 1).conj_physical()
        is_even = mask_below(-raise_to_power(steps, order // 2).real, 0)
        if (payload := self.mask_payload(decisions.points)) is not None:
            is_even = is_even * payload
        cores = erode_mask(is_even, _SPARSER_RUN_LEN) * self.inner
        return dilate_mask(cores, _SPARSER_RUN_LEN - _SPARSER_RUN_MARGIN)

    def sample_symbols(self, windows: Windows, **timing: Any) -> tuple[SymbolSynchroniser, Tensor]:
        """Return the synchroniser for the keywords `timing`, and the derotated symbols."""
        kind = StaggeredSynchroniser if self.profile.iq_stagger else SymbolSynchroniser
        clock = kind(self.filter, windows.spectra, **timing)
        return clock, clock.symbols * self.derotation if self.rotation else clock.symbols

    def mask_symbols(self, windows: Windows, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `(inside, present, mean_power)`, each `(rows, symbols)`.

        `inside` excludes the tapered ends, the burst's edges, its preamble and sync words.
        `present` also excludes gaps. `mean_power` is over RUN_LEN symbols.
        """
        inside = self.inner.expand(values.shape)
        if windows.edges is not None:
            start, stop = windows.edges.T[..., None] / self.profile.sps
            steps = torch.arange(values.shape[1], device=values.device)
            first = start + max(_EDGE_SYMBOLS, self.profile.preamble_len + 1) - 0.01
            inside = inside * ((steps >= first) & (steps <= stop - _EDGE_SYMBOLS + 0.01))
        if (payload := self.mask_payload(values)) is not None:
            inside = inside * payload
        power = compute_sample_power(values)
        mean_power = compute_moving_average(power, RUN_LEN)
        floor = _PRESENT_POWER * (power @ self.inner)[:, None] / values.shape[1]
        return inside, inside * mask_below(-mean_power, -floor), mean_power

    def demodulate_windows(
        self, windows: Windows, delay: Tensor, gain: Tensor, masked: bool = True
    ) -> "LinearDemodulation":
        return LinearDemodulation(self, windows, delay, gain, masked)

    def acquire_sync(
        self, windows: Windows, expected_gain: Tensor, search_frequency: bool
    ) -> Acquisition:
        frequency, count = torch.zeros(len(windows)), self.symbol_count
        if self.profile.iq_stagger:  # its symbols cannot be sampled until the carrier is exact
            spectra = self.cancel_pilots(windows).spectra
            frequency = estimate_staggered_frequency(self.filter, spectra, _COARSE_CARRIER_ERROR)
            frequency *= frequency.abs() * count > _MIN_CARRIER_ERROR
            windows = _shift_carrier(windows, frequency / self.profile.sps)
        clock, values = self.sample_symbols(self.cancel_pilots(windows))
        present = self.mask_symbols(windows, values)[1]
        ramp = torch.zeros_like(frequency)  # that is removed from the symbols
        if search_frequency and not self.profile.iq_stagger:
            orders = [slicer.constellation.line_order for slicer in self.slicers]
            order = max(orders) * min(len(orders), 2)  # two constellations' lines may cancel
            raised = raise_to_power(values * (present / values.abs().amax(1, True)), order)
            ramp = find_spectral_line(raised, order * _COARSE_CARRIER_ERROR)[0] / order
            values = values * generate_oscillator(-ramp[:, None], count, count / 2)
        fit = self.restore_fit(fit_points(self.slicers, values, present, expected_gain))
        ramp, sps = ramp + fit.frequency, self.profile.sps
        is_locked = fit.inliers.sum(1) > (MIN_VALID_FRACTION * present.sum(1)).clamp_min(
            MIN_VALID_COUNT - 1
        )
        return Acquisition(
            is_locked & clock.is_reliable[:, 0],
            clock.delay[:, 0],
            clock.resolve_gain(fit) * compute_phasor(-ramp * clock.delay[:, 0]),
            (frequency + ramp) / sps,
            fit.chirp / sps**2,
            fit.residual,
            fit.labels,
            fit.alphabet_size,
        )

    def generate_signal(self, rng: np.random.Generator, row_count: int) -> Samples:
        constellation, gain = self.profile.constellations[0]
        symbols = gain * rng.choice(constellation.points, (row_count, self.symbol_count))
        symbols *= np.exp(2j * np.pi * self.rotation * np.arange(self.symbol_count))
        pulse = self.profile.pulse_shape
        if stagger := self.profile.iq_stagger:
            lagging = pulse.shape_symbols(1j * symbols.imag, stagger)
            return (pulse.shape_symbols(symbols.real) + lagging).astype(np.complex64)
        return pulse.shape_symbols(symbols).astype(np.complex64)


class LinearDemodulation(PointDemodulation):
    """Offsets pass through the signal's own pulse, at its own symbol instants.

    So they keep its spectrum and the line that a timing loop follows, and an eavesdropper's
    matched filter does not remove them.
    """

    modem: LinearModem

    def __init__(
        self, modem: LinearModem, windows: Windows, delay: Tensor, gain: Tensor, masked: bool
    ) -> None:
        super().__init__(modem, windows)
        data = modem.cancel_pilots(windows)
        self._clock, self.values = modem.sample_symbols(
            data, delay=delay, gain=gain, is_strict=masked
        )
        if modem.pilots:
            points = decide_nearest(modem.slicers, self.values)[0]
            present = modem.mask_symbols(windows, self.values)[1] if masked else modem.inner
            self.values = modem.pilots.restore_symbols(self.values, points, present)
        zeros = torch.zeros_like(delay[:, 0])
        if masked:
            ratio, found = self._verify_symbols()
        else:
            decisions, ratio, matches = modem.verify_blocks(self.values, modem.inner[::_BLOCK_LEN])
            self.parts = [decisions]
            found = dict.fromkeys(("is_verified", "is_covered", "is_steady"), matches)
            found |= {"unmodelled_time_fraction": zeros, "constellation_index": zeros}
        self._clock.gain = gain * ratio
        width = GUARD_FACTOR * (1 + modem.profile.pulse_shape.shape) / 2
        self.measurements = Measurements(
            is_typical=self._has_typical_payload(),
            delay_error=(self._clock.delay - delay)[:, 0],
            gain_ratio=ratio[:, 0],
            frequency_error=zeros,
            out_of_band_fraction=self._subtract_splatter(data.compute_out_of_band_fraction(width)),
            handover=zeros,
            **found,
        )

    def _verify_symbols(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Set `parts` and `unclaimed`. Return the gain ratio and the masks' measurements."""
        modem, framing = self.modem, self.windows.framing
        inside, present, mean_power = modem.mask_symbols(self.windows, self.values)
        # Silence would match a point at the origin. Other points may be weak beside strong ones.
        usable = present if any(s.constellation.has_origin for s in modem.slicers) else inside

        def select_runs(near: Tensor) -> Tensor:
            cores = (1 - dilate_mask(inside - near * inside, RUN_LEN)) * usable
            return dilate_mask(cores, RUN_LEN) * usable

        self.parts, ratio = modem.assign_points(self.values, select_runs)
        claimed = self._sum_weights()
        self.unclaimed = present - present * claimed
        # The first symbols of a denser constellation may lie on these points by chance.
        is_safe = 1 - dilate_mask(
            erode_mask(self.unclaimed, _FOREIGN_LEN), _FOREIGN_LEN + RUN_LEN - 1
        )
        for part in self.parts:
            part.weights = part.apply_weights(is_safe)
        near_gap = dilate_mask(modem.inner - present, 2 * _RAMP_REACH + 1)
        is_ramp = near_gap * mask_below(mean_power, _RAMP_POWER)
        foreign = erode_mask(self.unclaimed * (1 - is_ramp), _FOREIGN_LEN)
        frame = slice(
            *(round(n / modem.profile.sps) for n in (framing.frame.start, framing.frame.stop))
        )
        valid_count, inner_count = self.weights.sum(1), modem.symbol_count - 2 * modem.taper_len
        valid_energy, total_energy = ((mean_power * x).sum(1) for x in (self.weights, present))
        is_verified = (valid_energy > MIN_VALID_FRACTION * total_energy) & (
            valid_count >= MIN_VALID_COUNT
        )
        largest_count, index = self._count_symbols()
        far = inside * (1 - dilate_mask(self.weights, 4 * RUN_LEN + 1))
        self._inside = inside
        return ratio, {
            "is_verified": is_verified,
            "is_covered": foreign[:, frame].sum(1) == 0,
            "is_steady": largest_count == inner_count,
            "unmodelled_time_fraction": far.sum(1) / inner_count,
            "constellation_index": index,
        }

    @cached_property
    def coverage(self) -> Tensor:
        skipped = self.modem.taper_len
        has_known_symbols = self.modem.profile.has_known_symbols
        covered = self.weights + 1 - self._inside if has_known_symbols else self.weights
        return functional.pad(covered[:, skipped:-skipped], (skipped, skipped), "replicate")

    def project_perturbation(self, perturbation: Tensor) -> Tensor:
        values = self._clock.sample_spectra(torch.fft.fft(perturbation, norm="forward"))
        return (values * self.modem.derotation if self.modem.rotation else values) * self.weights

    def clip_offsets(self, offsets: Tensor) -> Tensor:
        """It keeps the points' mean gain, on which a receiver with a fixed gain relies.

        Symbols beside a gap get no offset, since its tails could swamp a far weaker signal there.
        """
        offsets = remove_mean_gain(offsets, self.points) * self._is_interior
        clipped = (
            part.apply_weights(clip_for_receivers(part, offsets, self.modem.profile))
            for part in self.parts
        )
        return add_tensors([x * self.mask_payload_rows(n) for n, x in enumerate(clipped)])

    def mask_payload_rows(self, part_index: int) -> Tensor | float:
        """Return 0 for the `(rows, 1)` in which a constellation is beside a denser one, else 1.

        It may be a preamble there, unless the profile says which symbols are. Offsets of its size
        would bias the receiver's estimate of the gain by more than the denser points tolerate.
        """
        if self.modem.profile.has_known_symbols:
            return 1.0
        limit = _MAX_PAYLOAD_DISTANCE * self.parts[part_index].slicer.constellation.half_distance
        denser = [x.weights for x in self.parts if x.slicer.constellation.half_distance < limit]
        masks = [weights.amax(1, keepdim=True) for weights in denser if weights is not None]
        return 1 - add_tensors(masks).sign() if masks else 1.0

    @cached_property
    def _is_interior(self) -> Tensor:
        return 1 - dilate_mask(self._inside - self.weights, RUN_LEN + 2)

    def _synthesise_spectra(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        modem = self.modem
        if self.parts[0].weights is None:
            offsets[:, : modem.taper_len] = offsets[:, -modem.taper_len :] = 0
            if (payload := modem.mask_payload(self.values)) is not None:
                offsets = offsets * payload
        rotated = offsets * modem.derotation.conj_physical() if modem.rotation else offsets
        return self._clock.modulate_symbols(rotated, scale)

    def synthesise_frames(self, offsets: Tensor) -> Tensor:
        return torch.fft.ifft(self._synthesise_spectra(offsets), norm="forward")

    def synthesise_samples(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        windows, spectra = self.windows, self._synthesise_spectra(offsets, scale)
        samples = windows.to_carrier(windows.resampler.to_frames(spectra))
        return windows.fade_burst_edges(samples, round(_EDGE_SYMBOLS * self.modem.profile.sps))

    def compute_loss_db(self, offsets: Tensor, guess_db: float = 3.0) -> Tensor:
        profile = self.modem.profile
        losses = [compute_linear_loss_db(part, offsets, profile, guess_db) for part in self.parts]
        return torch.stack(losses).amax(0)
