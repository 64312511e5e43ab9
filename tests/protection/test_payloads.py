"""No payload causes a symbol error, and random data gets its full perturbation."""

import json
import zlib
from typing import NamedTuple

import numpy as np
import pytest
from gnuradio.advshield import InputError, protect
from payloads import (
    PAYLOADS,
    FskLink,
    LinearLink,
    OfdmLink,
    count_symbol_errors,
    count_zeroed_samples,
    generate_indices,
    make_nonuniform_qam,
    make_psk,
)
from reference_modems import make_apsk, make_square_qam
from reference_signals import compute_psr_db

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Case(NamedTuple):
    """`min_psr_db` applies to random data under the default budget.

    It is about 4 dB below the nominal PSR, and above the PSR of an undetected waveform.
    `disguises` maps each disguise that nests to its nominal PSR in dB.
    """

    link: LinearLink | OfdmLink | FskLink
    min_psr_db: float
    disguises: dict[str, float] | None = None


CASES = {
    "BPSK": Case(LinearLink("BPSK", make_psk(2)), -14, {"4PAM": -6.8}),
    "QPSK": Case(LinearLink("QPSK", make_square_qam(4), 2), -13, {"16QAM": -6.8, "8PSK": -8.2}),
    "8PSK": Case(LinearLink("8PSK", make_psk(8), 3), -15, {"16PSK": -14.2}),
    "16QAM": Case(LinearLink("16QAM", make_square_qam(16)), -19, {"64QAM": -13.2, "256QAM": -12.3}),
    "64QAM": Case(LinearLink("64QAM", make_square_qam(64), 2), -26, {"256QAM": -19.3}),
    "256QAM": Case(LinearLink("256QAM", make_square_qam(256)), -31),
    "16APSK": Case(LinearLink("16APSK", make_apsk((4, 1), (12, 2.85))), -21),
    "nonuniform2": Case(LinearLink(None, make_nonuniform_qam(2)), -23),
    "nonuniform4": Case(LinearLink(None, make_nonuniform_qam(4), 2), -29),
    "OFDM_BPSK": Case(OfdmLink("BPSK", make_psk(2)), -11, {"4PAM": -6.8}),
    "OFDM_QPSK": Case(OfdmLink("QPSK", make_square_qam(4)), -13, {"16QAM": -6.8}),
    "OFDM_8PSK": Case(OfdmLink("8PSK", make_psk(8)), -13, {"16PSK": -14.2}),
    "OFDM_16QAM": Case(OfdmLink("16QAM", make_square_qam(16)), -20, {"64QAM": -13.2}),
    "2FSK": Case(FskLink("2FSK", 2, 8, 1.0), -11),
    "GFSK": Case(FskLink("GFSK", 2, 4, 0.5, bt=0.4), -11),
    "4FSK": Case(FskLink("4FSK", 4, 8, 1.0), -13),
    "4GFSK": Case(FskLink("4FSK", 4, 8, 0.5, bt=1.0), -13),
}
LAYOUTS = "random_first", "random_later", "nonrandom_only"
NONRANDOM_KINDS = [kind for kind in PAYLOADS if kind != "random"]
# Multiples of the OFDM carrier count. An OFDM segment has 4 times as many constellation symbols.
RANDOM_SYMBOL_COUNT, NONRANDOM_SYMBOL_COUNT = 2080, 780


def list_parameters():
    """Yield each case, mode and protection once. The layout rotates with the case and the mode."""
    for case_index, (name, case) in enumerate(CASES.items()):
        modes = ["blind", "profile", *(["modulation"] if case.link.modulation else [])]
        for mode_index, mode in enumerate(modes):
            layout = LAYOUTS[(case_index + mode_index) % len(LAYOUTS)]
            for protection in ["default", *(["disguise"] if case.disguises else [])]:
                yield name, mode, protection, layout


def draw_segments(rng, link, layout):
    """Return the payload as a list of `(kind, indices)`."""
    first, second = rng.choice(NONRANDOM_KINDS, 2, replace=False).tolist()
    kinds = {
        "random_first": ["random", first, second],
        "random_later": [first, "random", second],
        "nonrandom_only": [first, second],
    }[layout]
    scale = 4 if isinstance(link, OfdmLink) else 1
    counts = [RANDOM_SYMBOL_COUNT if k == "random" else NONRANDOM_SYMBOL_COUNT for k in kinds]
    return [
        (kind, generate_indices(rng, kind, scale * count, link.order))
        for kind, count in zip(kinds, counts, strict=True)
    ]


def measure_random_segment_psr_db(link, segments, clean, sent):
    """Return the PSR from 50% to 90% of the random segment, which leaves time for acquisition."""
    segment_index = [kind for kind, _ in segments].index("random")
    start, length = (
        sum(len(i) for _, i in segments[:segment_index]),
        len(segments[segment_index][1]),
    )
    span = slice(*(link.get_sample_index(start + length * tenths // 10) for tenths in (5, 9)))
    return compute_psr_db(clean[span], sent[span])


@pytest.mark.parametrize(("name", "mode", "protection", "layout"), list(list_parameters()))
def test_payload_causes_no_symbol_errors(name, mode, protection, layout, tmp_path):
    rng = np.random.default_rng(zlib.crc32(f"{name} {mode} {protection} {layout}".encode()))
    link, min_psr_db, disguises = CASES[name]
    segments = draw_segments(rng, link, layout)
    kinds, indices = [kind for kind, _ in segments], np.concatenate([i for _, i in segments])
    clean = link.modulate_indices(indices)
    assert count_symbol_errors(link, clean, indices) == 0

    settings = {"method": "feedforward", "seed": 0}
    if mode == "modulation":
        settings["modulation"] = link.modulation
    elif mode == "profile":
        (path := tmp_path / "profile.json").write_text(json.dumps(link.get_profile()))
        settings["profile"] = str(path)
    if protection == "disguise":
        settings["disguise"] = str(rng.choice(list(disguises)))
    try:
        sent = protect(clean, **settings)
    except InputError:
        # `modulation="OFDM"` does not state the carriers' constellation.
        is_blind = mode == "blind" or settings.get("modulation") == "OFDM"
        if protection == "disguise" and is_blind and kinds[0] != "random":
            return
        raise

    assert count_symbol_errors(link, sent, indices) == 0, f"payload {kinds}"
    assert count_zeroed_samples(clean, sent) == 0, f"payload {kinds}"
    if protection == "disguise" and isinstance(link, OfdmLink):
        preamble = slice(link.get_sample_index(3 * link.carrier_count))
        np.testing.assert_allclose(sent[preamble], clean[preamble], atol=1e-4)
    if "random" in kinds:
        measured_db = measure_random_segment_psr_db(link, segments, clean, sent)
        if protection == "disguise":
            assert measured_db == pytest.approx(disguises[settings["disguise"]], abs=1), kinds
        else:
            assert measured_db > min_psr_db, f"payload {kinds}"
