"""The cases of the link study, and the functions that run them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from ...models import HELD_OUT_MODELS
from ...models.classifier import Classifier, load_model
from ...protection.engine import Engine
from ...protection.nesting import require_nesting
from ...protection.settings import DEFAULT_MAX_LOSS_DB, DEFAULT_PSR_DB, Settings
from ...signals import FRAME_LEN
from ...signals.channels import CHANNELS
from ...signals.modulations import MODULATIONS, Waveform, get_modulation_family, is_linear
from ..receiver import make_reference_waveform, measure_receiver_costs
from ..scores import find_majority_label
from ..transmissions import Transmission, generate_transmissions
from .dense import DENSE_GENERATORS, measure_dense_waveform
from .front_ends import LINEAR_FRONT_END, OFDM_FRONT_END
from .informed import measure_informed_detection
from .retraining import train_classifier_copy
from .study import LinkStudy, Row, SignalSet, StudyCase

TRANSPARENT_PSR_DB = -16.0
PACKET_SYMBOLS = 128
LINK_SPS = 4
INFORMED_SNRS_DB = 18.0, 30.0
_STUDY_SEED = 1 << 41  # far from any seed that a shipped model was trained with


@dataclass(frozen=True)
class StudyPlan:
    """The size of the link study: its signals, sweep values and frame counts."""

    classes: Sequence[str] = tuple(MODULATIONS)
    frames_per_class: int = 32  # per class
    channels: Sequence[str] = tuple(CHANNELS)
    psrs_db: Sequence[float] = (-25, -15)
    snrs_db: Sequence[float] = (6, 12, 24)
    other_sps: Sequence[int] = (4, 8, 16)
    retraining_steps: int = 500
    losses_db: Sequence[float] = (0.5, 1, 2, 3, 4.5, 6)
    links: Sequence[str] = ("BPSK", "QPSK", "8PSK", "16QAM", "GFSK", "OFDM")
    frames_per_link: int = 96  # per link
    dense_waveforms: Sequence[str] = tuple(DENSE_GENERATORS)
    disguises: Sequence[tuple[str, str]] = (
        ("BPSK", "4PAM"),
        ("QPSK", "16QAM"),
        ("16QAM", "64QAM"),
        ("64QAM", "256QAM"),
    )
    ofdm_disguises: Sequence[tuple[str, str]] = (("QPSK", "16QAM"), ("16QAM", "64QAM"))  # carriers
    receivers: Sequence[str] = ("",)  # prefixes of `ReceiverCase.label`
    informed_groups: int = 480  # per class, for a confidence interval of ±3%


QUICK_PLAN = StudyPlan(
    classes=("BPSK", "8PSK", "16QAM", "4FSK", "FM"),
    frames_per_class=16,
    channels=("awgn", "rayleigh"),
    psrs_db=(-15,),
    snrs_db=(12,),
    other_sps=(),
    retraining_steps=20,
    losses_db=(1, 3, 6),
    links=("QPSK", "GFSK"),
    frames_per_link=48,
    dense_waveforms=("256QAM",),
    disguises=(("QPSK", "16QAM"),),
    ofdm_disguises=(("QPSK", "16QAM"),),
    receivers=("differential detector, QPSK",),
    informed_groups=12,
)


def _generate_signals(
    title: str, names: Sequence[str], frame_count: int, seed: int, sps: int = 2, pulse: str = "rc"
) -> SignalSet:
    waveform, rng = make_reference_waveform(sps), np.random.default_rng(seed + 1)
    return SignalSet(
        f"{title}, {pulse.upper()}, {sps} samples per symbol",
        generate_transmissions(names, frame_count, seed, sps, pulse),
        Transmission.from_waveform(waveform, 2 * frame_count, rng),
        waveform,
        sps=sps,
        rolloff=waveform.rolloff if pulse == "rrc" and all(map(is_linear, names)) else 0.0,
    )


def _generate_links_without_receivers(plan: StudyPlan, seed: int) -> Iterator[SignalSet]:
    for transmission in generate_transmissions(
        plan.links, plan.frames_per_link, seed, LINK_SPS, "rrc"
    ):
        name = str(transmission.modulation)
        rolloff = make_reference_waveform(LINK_SPS).rolloff if is_linear(name) else 0.0
        yield SignalSet(
            name,
            [transmission],
            transmission,
            sps=0 if name == "OFDM" else LINK_SPS,
            rolloff=rolloff,
        )


def _iterate_base_cases(
    settings: Settings, methods: Sequence[str], signals: SignalSet
) -> Iterator[StudyCase]:
    """Yield one case per method, at the budget that `protect` resolves for it.

    The `noise` control gets the same `max_loss_db` as the other methods.
    """
    for method in methods:
        method_settings = replace(settings, method=method)
        if method == "noise" and method_settings.psr_db is None and not method_settings.transparent:
            method_settings = replace(
                method_settings, max_loss_db=method_settings.max_loss_db or DEFAULT_MAX_LOSS_DB
            )
        budget = Engine(method_settings).budget
        yield StudyCase("", signals, method, budget.max_loss_db, budget.psr_db)


def _select_loss_budget_cases(
    settings: Settings, base_cases: Sequence[StudyCase]
) -> list[StudyCase]:
    """Return the cases whose method accepts `max_loss_db` as its only budget."""
    probe = replace(settings, max_loss_db=DEFAULT_MAX_LOSS_DB, psr_db=None)
    return [
        case
        for case in base_cases
        if Engine(replace(probe, method=case.method)).budget.psr_db is None
    ]


def _select_fast_cases(base_cases: Sequence[StudyCase]) -> list[StudyCase]:
    """Return only the `noise` and `feedforward` cases, or all if `feedforward` is absent.

    In the large sweeps, `feedforward` substitutes for the slow iterative methods.
    """
    fast_cases = [base for base in base_cases if base.method in ("noise", "feedforward")]
    return (
        fast_cases if any(base.method == "feedforward" for base in fast_cases) else list(base_cases)
    )


def _iterate_sweep_cases(plan: StudyPlan, base_cases: Sequence[StudyCase]) -> Iterator[StudyCase]:
    """Yield the cases of the channel, SNR and fixed-PSR sweeps."""
    for base in base_cases:
        yield from (replace(base, sweep="channel", channel=kind) for kind in plan.channels)
    for base in _select_fast_cases(base_cases):
        for snr_db in sorted({*plan.snrs_db, base.snr_db}):
            yield replace(base, sweep="snr", snr_db=snr_db)
        for psr_db in sorted({*plan.psrs_db, DEFAULT_PSR_DB, base.psr_db or DEFAULT_PSR_DB}):
            yield replace(base, sweep="psr", max_loss_db=None, psr_db=psr_db)


def _iterate_loss_cases(
    plan: StudyPlan, base_cases: Sequence[StudyCase], signals: SignalSet
) -> Iterator[StudyCase]:
    """Yield a case for each of `plan.losses_db`, and one at the default fixed PSR."""
    for base in _select_fast_cases(base_cases):
        case = replace(base, sweep="loss", signals=signals)
        yield from (replace(case, max_loss_db=loss_db, psr_db=None) for loss_db in plan.losses_db)
        yield replace(case, max_loss_db=None, psr_db=DEFAULT_PSR_DB)


def _combine_cases(
    sweep: str, signals: Sequence[SignalSet], base_cases: Sequence[StudyCase]
) -> list[StudyCase]:
    """Return each of `base_cases` on each of `signals`, labelled as `sweep`."""
    return [
        replace(base, sweep=sweep, signals=signal_set)
        for signal_set in signals
        for base in base_cases
    ]


def _iterate_transparent_cases(
    linear: SignalSet, base_cases: Sequence[StudyCase]
) -> Iterator[StudyCase]:
    for knows_pulse in (False, True):
        for case in _combine_cases("transparent", [linear], base_cases):
            case = replace(case, max_loss_db=None, psr_db=TRANSPARENT_PSR_DB, transparent=True)
            yield replace(case, matched_filter=knows_pulse, symbol_timing=knows_pulse)


def _measure_cases(
    study: LinkStudy, cases: Sequence[StudyCase], eavesdroppers: Mapping[str, Classifier]
) -> list[Row]:
    progress = tqdm(cases, unit="case", leave=False)
    return [
        study.measure_case(case, name, model, model)
        for case in progress
        for name, model in eavesdroppers.items()
    ]


def _measure_retraining(
    study: LinkStudy, plan: StudyPlan, base_cases: Sequence[StudyCase], seed: int
) -> list[Row]:
    """Return the rows of an eavesdropper retrained per case. Training and test data differ."""
    name, device = HELD_OUT_MODELS[0], study.get_settings(base_cases[0]).device
    known_classes = [
        modulation
        for modulation in plan.classes
        if load_model(name).find_class_index(modulation) is not None
    ]
    # Each OFDM stream has one subcarrier modulation, so several are needed to cover all.
    examples = generate_transmissions(
        known_classes + ["OFDM"] * 5 * ("OFDM" in known_classes),
        2 * plan.frames_per_class,
        seed + 2,
    )

    def train_on(signals: Sequence[Transmission]) -> Classifier:
        model = train_classifier_copy(
            load_model(name), signals, base_cases[0].link, plan.retraining_steps, seed
        )
        return model.tuned(device)

    control_model, rows = train_on(examples), []
    for case in base_cases:
        settings = study.get_settings(case)
        adapted_model = train_on([example.apply_shield(settings) for example in examples])
        rows.append(
            study.measure_case(replace(case, sweep="retrained"), name, control_model, adapted_model)
        )
    return rows


def run_generated_study(
    plan: StudyPlan,
    settings: Settings,
    methods: Sequence[str],
    eavesdroppers: Mapping[str, Classifier],
    links: Sequence[SignalSet] = (),
    modulators: Sequence[SignalSet] = (),
) -> tuple[list[Row], list[Row]]:
    """Run the study on generated signals. Return its rows and the dense waveforms' rows.

    `links` (with receivers) and `modulators` (without) are third-party signals. If `links` is
    empty, generated signals replace them and their loss is only predicted.
    """
    seed = _STUDY_SEED + settings.repeatable_seed
    study = LinkStudy(settings, max(plan.frames_per_class, plan.frames_per_link))
    links = links or list(_generate_links_without_receivers(plan, seed))
    analog = [name for name in plan.classes if get_modulation_family(name) == "analog"]
    digital = [name for name in plan.classes if name not in analog]
    linear = _generate_signals(
        "linear", list(filter(is_linear, digital)), plan.frames_per_class, seed, pulse="rrc"
    )
    rate_signals = [
        _generate_signals("digital", digital, plan.frames_per_class, seed, sps, "rrc")
        for sps in plan.other_sps
    ]
    base_cases = list(
        _iterate_base_cases(
            settings, methods, _generate_signals("digital", digital, plan.frames_per_class, seed)
        )
    )
    loss_cases = _select_loss_budget_cases(settings, base_cases)
    preferred_cases = loss_cases or base_cases

    cases = [*_iterate_sweep_cases(plan, base_cases), *_combine_cases("stock", links, base_cases)]
    cases += [case for link in links for case in _iterate_loss_cases(plan, loss_cases, link)]
    cases += _combine_cases("rate", rate_signals, preferred_cases)
    cases += _combine_cases("modulator", modulators, preferred_cases)
    if analog:
        transmissions = generate_transmissions(analog, plan.frames_per_class, seed)
        cases += _combine_cases(
            "analog", [SignalSet("analog", transmissions, transmissions[0])], base_cases
        )
    rrc_cases = _combine_cases(
        "matched", [linear, *(link for link in links if link.rolloff)], preferred_cases
    )
    cases += [replace(case, matched_filter=True) for case in rrc_cases]
    packet_cases = _combine_cases("packets", [link for link in links if link.sps], preferred_cases)
    cases += [
        replace(case, packet_symbols=symbol_count)
        for case in packet_cases
        for symbol_count in (None, PACKET_SYMBOLS)
    ]
    cases += _iterate_transparent_cases(linear, loss_cases)

    retraining_cases = [base for base in loss_cases if base.method != "noise"] or base_cases
    rows = _measure_cases(study, cases, eavesdroppers)
    rows += _measure_retraining(study, plan, retraining_cases, seed)
    sample_count = plan.frames_per_class * FRAME_LEN
    return rows, [
        measure_dense_waveform(name, study.get_settings(base), sample_count, seed)
        for name in plan.dense_waveforms
        for base in base_cases
    ]


def run_informed_study(
    plan: StudyPlan, settings: Settings, rows: Sequence[Row], links: Sequence[SignalSet]
) -> list[Row]:
    """Return the informed eavesdropper's rows, for the default method and for each disguise.

    The default method's cover class is its most frequent label in `rows`. For OFDM it is the
    disguise's, because no classifier labels the carriers. The receivers of `links` measure the
    disguises' loss.
    """
    seed, results = _STUDY_SEED + settings.repeatable_seed, []
    default_settings = replace(settings, method="feedforward", seed=seed)
    receivers = {link.name: link.receiver for link in links}
    cases = [(*pair, LINEAR_FRONT_END) for pair in plan.disguises]
    cases += [(*pair, OFDM_FRONT_END) for pair in plan.ofdm_disguises]
    for name, disguise, front_end in tqdm(cases, unit="pair", leave=False):
        waveform, label = Waveform(name, pulse="rrc"), front_end.label_format.format(name)
        disguise_settings = Settings(disguise=disguise, device=settings.device, seed=seed)
        trials = [(disguise, disguise_settings, plan.informed_groups)]
        predicted_labels = [
            row["says"]
            for row in rows
            if (row["sweep"], row["signals"]) == ("stock", name) and row["method"] == "feedforward"
        ]
        if covers := [disguise] if front_end is OFDM_FRONT_END else predicted_labels:
            cover = find_majority_label(covers)
            trials.insert(0, (cover, default_settings, min(plan.informed_groups, 24)))
        costs: Row = {}
        if link := receivers.get(label):
            link = link.replace_loop_bw(require_nesting(name, disguise).max_loop_bw)
            costs = measure_receiver_costs(link, Engine(disguise_settings).shield(link.clean))
        for cover, trial_settings, group_count in trials:
            for snr_db in INFORMED_SNRS_DB:
                if row := measure_informed_detection(
                    waveform, cover, trial_settings, snr_db, group_count, seed, front_end
                ):
                    results.append(row | (costs if trial_settings.disguise else {}))
    return results


def run_user_study(
    plan: StudyPlan,
    settings: Settings,
    methods: Sequence[str],
    eavesdroppers: Mapping[str, Classifier],
    name: str,
    transmissions: Sequence[Transmission],
) -> list[Row]:
    """Run the channel, SNR, PSR and loss sweeps on a user's `transmissions`."""
    signals = SignalSet(name, transmissions, transmissions[0])
    base_cases = list(_iterate_base_cases(settings, methods, signals))
    cases = [
        *_iterate_sweep_cases(plan, base_cases),
        *_iterate_loss_cases(plan, _select_loss_budget_cases(settings, base_cases), signals),
    ]
    return _measure_cases(LinkStudy(settings, 8 * plan.frames_per_class), cases, eavesdroppers)
