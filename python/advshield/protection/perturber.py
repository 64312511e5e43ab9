"""From a tracked segment to its perturbation, by the program for the method and budget."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..signals.power import apply_real_gain, compute_frame_energy, compute_frame_peak
from .batch import Batch, covers_band
from .constellation import Array
from .disguiser import Disguiser
from .families import get_modem, get_network_offsets
from .framing import LINK_WINDOW_LEN, Framing
from .methods import Method
from .methods.feedforward import Feedforward
from .methods.program import check_proposal, constrain_proposal
from .modems.undetected import UndetectedWaveform
from .offsets import OffsetSource
from .paper.program import PaperMethod, run_paper_method
from .profile import Profile
from .program import LockedProgram
from .pulse_groups import group_equal_rows
from .segment import OTHER_SIGNAL_FRACTION, SECOND_CARRIER_FRACTION, Segment
from .settings import Budget

_PROGRAM_COUNT = 32
_LOSS_ROW_COUNT = 16  # under a PSR the loss is only reported, so a few windows suffice
CAPPED_FRACTION = 0.7  # of a stated PSR; below it, a stricter limit applies


@dataclass
class Perturbation:
    """`samples` is `(rows, frame_len + fade)`, on the host and in the stream's units.

    `loss_db` and the `flags` are `(rows,)`, and the flags have the names of `Totals`. `refusal` is
    the reason for any rows that are flagged as refused. `may_exceed_limit`, for all rows or as
    `(rows,)`, is false where the sum with the signal is known to be within the peak limit.
    """

    samples: Tensor
    loss_db: Array | None = None
    flags: dict[str, Array] = field(default_factory=dict)
    refusal: str = ""
    may_exceed_limit: Array | bool = True

    def replace_rows(self, rows: Array, is_used: Array, other: "Perturbation") -> None:
        """Overwrite `rows[is_used]` from `other`, which holds all of `rows`."""
        assert self.loss_db is not None
        assert other.loss_db is not None
        self.samples[rows[is_used]] = other.samples[is_used]
        self.loss_db[rows[is_used]] = other.loss_db[is_used]
        for name, flags in other.flags.items():
            self.flags[name] = np.isin(np.arange(len(self.samples)), rows[is_used & flags])
        self.may_exceed_limit |= np.isin(np.arange(len(self.samples)), rows[is_used])


class Perturber:
    """One method under one budget. It is replaced as a whole when a live setting changes."""

    def __init__(
        self,
        method: Method,
        budget: Budget,
        device: torch.device,
        disguiser: Disguiser,
        rng: np.random.Generator,
    ) -> None:
        self.method, self.budget = method, budget
        self._device, self._disguiser, self._rng = device, disguiser, rng
        self._build_program = lru_cache(_PROGRAM_COUNT)(self._build_program)  # type: ignore[method-assign]

    def _get_offsets(self, profile: Profile) -> OffsetSource | None:
        """Return the feed-forward tables for `profile`, if the method and the budget use any."""
        method, budget = self.method, self.budget
        if not (
            isinstance(method, Feedforward) and budget.uses_symbol_offsets and budget.max_loss_db
        ):
            return None
        return get_network_offsets(
            method.offset_networks, profile, budget.max_loss_db, self._device
        )

    def _build_program(
        self, profile: Profile, framing: Framing, level_gains: tuple[float, ...]
    ) -> LockedProgram:
        modem = get_modem(profile, framing, self._device)
        if not self.budget.disguise:
            return LockedProgram(modem, self._get_offsets(profile), self._device)
        offsets = self._disguiser.build_offsets(modem, self.budget, level_gains)
        return LockedProgram(modem, offsets and offsets.to(self._device), self._device)

    def get_program(self, profile: Profile, framing: Framing, level: float) -> LockedProgram:
        """Return the program for `profile`, whose signal has the amplitude `level`."""
        level_gains = (
            self._disguiser.select_level_gains(profile, level) if self.budget.disguise else ()
        )
        return self._build_program(profile, framing, level_gains)

    def perturb_segment(
        self, segment: Segment, clean_peak: Tensor, peak_limit: Tensor
    ) -> Perturbation:
        """Return the perturbation of `segment`, given `(rows, 1)` peaks and limits."""
        result = segment.lock and segment.lock.result
        tabulated = (
            Perturbation(result.perturbations, result.loss_db)
            if result and result.perturbations is not None
            else None
        )
        if self.budget.disguise:
            return self._check_disguise(segment, tabulated, clean_peak, peak_limit)
        if tabulated:
            perturbation = self._complete_tables(segment, tabulated, clean_peak, peak_limit)
        elif self._has_equal_pulses(segment):
            perturbation = self._run_method_on_groups(segment, peak_limit)
        else:
            perturbation = self._run_method(segment, np.arange(len(segment.rows)), peak_limit)
        if segment.lock and perturbation.loss_db is not None:
            modem = segment.lock.modem
            perturbation.loss_db = modem.convert_reported_loss(
                torch.from_numpy(perturbation.loss_db)
            ).numpy()
            if self.budget.uses_symbol_offsets and not modem.profile.has_side_lobes:
                is_whole = (segment.edges[:, 0] <= 0) & (
                    segment.edges[:, 1] >= segment.samples.shape[1]
                )
                perturbation.flags["mixed"] = is_whole & (
                    segment.unmodelled_fraction > SECOND_CARRIER_FRACTION
                )
        return perturbation

    def _measure_peaks(
        self, segment: Segment, added: Tensor, clean_peak: Tensor, limit: Tensor
    ) -> Array:
        """Return `(rows,)` upper bounds of the sums' peaks, exact if any exceeds `limit`."""
        framing, clean = segment.rows.framing, torch.from_numpy(segment.samples)
        fade = clean[:, framing.frame.stop - 1 :][:, : framing.fade + 1]  # never empty
        bound = clean_peak.maximum(compute_frame_peak(fade)) + compute_frame_peak(added)
        is_safe = (bound <= limit).all()
        return (bound if is_safe else compute_frame_peak(clean[:, framing.frame_and_fade] + added))[
            :, 0
        ].numpy()

    def _check_disguise(
        self,
        segment: Segment,
        tabulated: Perturbation | None,
        clean_peak: Tensor,
        peak_limit: Tensor,
    ) -> Perturbation:
        """A disguise is exact, so a frame has all of it or is not sent."""
        framing = segment.rows.framing
        zeros = (
            torch.zeros(len(segment.rows), framing.frame_len + framing.fade, dtype=torch.complex64)
            if not tabulated
            else None
        )
        result = tabulated or Perturbation(zeros)  # type: ignore[arg-type]
        peaks, limits = (
            self._measure_peaks(segment, result.samples, clean_peak, peak_limit),
            peak_limit[:, 0].numpy(),
        )
        result.flags["refused"], result.refusal = self._disguiser.find_refusals(
            segment, self.budget, peaks, limits
        )
        result.may_exceed_limit = False
        return result

    def _complete_tables(
        self, segment: Segment, tabulated: Perturbation, clean_peak: Tensor, peak_limit: Tensor
    ) -> Perturbation:
        """Redo the rows that the method refines, and those that the tables do not cover."""
        assert isinstance(self.method, Feedforward)
        assert segment.lock
        budget = self.budget
        is_unfit = (
            self._measure_peaks(segment, tabulated.samples, clean_peak, peak_limit)
            > peak_limit[:, 0].numpy()
        )
        is_unfit |= ~segment.lock.result.measurements.is_typical
        is_unfit |= segment.unmodelled_fraction > OTHER_SIGNAL_FRACTION
        is_unfit |= bool(
            budget.power_limit_db
            or (budget.band and not covers_band(budget.band, segment.get_band(0)))
        )
        # A short burst's window is too short for a classifier.
        is_long = segment.rows.framing.working_len >= LINK_WINDOW_LEN
        is_refined = is_long and self.method.select_refined_rows(
            segment.lock.profile, len(is_unfit)
        )
        rows = np.flatnonzero(is_unfit | is_refined)
        tabulated.may_exceed_limit = False
        if not len(rows):
            return tabulated
        batch, (unmodelled, limit, random_bytes) = self._open_batch(
            segment, rows, peak_limit, segment.lock.random_bytes
        )
        source, demodulation = self._get_offsets(segment.lock.profile), batch.demodulation
        assert source
        assert demodulation
        batch.table_perturbation = demodulation.synthesise_frames(
            source(demodulation, random_bytes)[0]
        )
        proposal = check_proposal(batch, self.method(batch))
        is_redone = is_unfit[rows] | (proposal != batch.table_perturbation).any(1).cpu().numpy()
        if is_redone.any():
            exact = constrain_proposal(batch, proposal, unmodelled, limit, self._rng)
            tabulated.replace_rows(rows, is_redone, self._read_back(batch, *exact))
        return tabulated

    def _open_batch(
        self, segment: Segment, rows: Array, peak_limit: Tensor, *columns: Array
    ) -> tuple[Batch, list[Tensor]]:
        """Upload `rows`. Also return their unmodelled fractions, peak limits and `columns`."""
        fractions = segment.unmodelled_fraction[:, None].astype(np.float32)
        windows, demodulation, (unmodelled, *others) = segment.open_windows(
            self._device, rows, fractions, peak_limit.numpy(), *columns
        )
        unmodelled, names = unmodelled[:, 0], segment.rows.modulations
        batch = Batch(
            windows,
            segment.waveform,
            [names[row] for row in rows],
            self.budget,
            segment.get_band(rows[0]),
            float(segment.carriers[rows[0]]) if windows.carrier is not None else 0.0,
            unmodelled <= OTHER_SIGNAL_FRACTION,
            demodulation,
        )
        return batch, [unmodelled, *others]

    def _has_equal_pulses(self, segment: Segment) -> bool:
        """Return whether it is a keyed carrier, and the method depends on nothing but a row."""
        is_keyed = isinstance(segment.waveform, UndetectedWaveform) and segment.waveform.is_keyed
        is_keyed = is_keyed and len({run.burst.modulation for run in segment.rows.runs}) == 1
        return is_keyed and isinstance(self.method, Feedforward)

    def _run_method_on_groups(self, segment: Segment, peak_limit: Tensor) -> Perturbation:
        """Run it on a few of each kind of pulse, and rotate the results to the others' phases."""
        groups = group_equal_rows(segment.samples, segment.rows.framing.margin, self._rng)
        result = self._run_method(segment, groups.representatives, peak_limit)
        samples = result.samples.index_select(0, torch.from_numpy(groups.group_indices))
        flags = {name: flag[groups.group_indices] for name, flag in result.flags.items()}
        return Perturbation(samples.mul_(torch.from_numpy(groups.rotations)[:, None]), None, flags)

    def _run_method(self, segment: Segment, rows: Array, peak_limit: Tensor) -> Perturbation:
        """Run the method and all constraints on `rows`, which are all rows of a locked segment."""
        batch, (unmodelled, limit) = self._open_batch(segment, rows, peak_limit)
        if isinstance(self.method, PaperMethod):
            return self._read_back(batch, run_paper_method(self.method, batch, limit), None)
        proposal = check_proposal(batch, self.method(batch))
        added, loss_db = constrain_proposal(batch, proposal, unmodelled, limit, self._rng)
        if batch.demodulation and loss_db is None:
            step = -(-len(added) // _LOSS_ROW_COUNT)  # an estimate from some of the rows
            found = segment.open_windows(self._device, slice(None, None, step)).demodulation
            assert found
            offsets = found.project_perturbation(found.windows.to_working_rate(added[::step]))
            loss_db = found.compute_loss_db(offsets).repeat_interleave(step)[: len(added)]
        return self._read_back(batch, added, loss_db)

    def _read_back(self, batch: Batch, added: Tensor, loss_db: Tensor | None) -> Perturbation:
        budget, flags = self.budget, {}
        if batch.framing.follows_waveform:
            power = compute_frame_energy(added) / batch.framing.window_len
            flags["under_budget"] = power < batch.constraint.min_power
        if budget.psr_db is not None and budget.max_loss_db is None:
            flags["capped"] = batch.constraint.psr < CAPPED_FRACTION * 10 ** (budget.psr_db / 10)
        return Perturbation(
            apply_real_gain(added[:, batch.framing.frame_and_fade], batch.windows.level).cpu(),
            None if loss_db is None else loss_db.cpu().numpy(),
            {name: flag[:, 0].cpu().numpy() for name, flag in flags.items()},
        )
