"""Several carriers in one stream, each with its own profile and budget."""

from dataclasses import replace

import numpy as np
import pytest
from gnuradio.advshield import Engine, InputError, Settings, advise, protect, shield
from gnuradio.advshield.evaluation.land_mobile_links import FramedFskLink, TetraLink
from gnuradio.advshield.protection.carriers import estimate_carriers
from gnuradio.advshield.protection.framing.bursts import Mark
from graphs import run_blocks
from reference_signals import compute_iq_peak, compute_psr_db, generate_signal

FEEDFORWARD = {"method": "feedforward", "seed": 0}
SAMPLE_COUNT = 100_000
LINKS = {
    -0.3: TetraLink(sps=10, symbol_count=10_000),
    -0.1: TetraLink(sps=10, symbol_count=10_000),
    0.25: FramedFskLink(standard="DMR", symbol_count=10_000),
}
CARRIERS = [
    {"centre": -0.3, "width": 0.14, "profile": "tetra", "max_loss_db": 1},
    {"centre": -0.1, "width": 0.14},
    {"centre": 0.25, "width": 0.3, "profile": "dmr"},
]
PROFILE = {"format_version": 1, "carriers": CARRIERS}
GAINS = {-0.3: 1.0, -0.1: 0.1, 0.25: 0.5}


def mix_samples(samples, frequency):
    return samples * np.exp(2j * np.pi * frequency * np.arange(len(samples)))


def extract_carrier(samples, carrier):
    spectrum = np.fft.fft(mix_samples(samples, -carrier["centre"]))
    is_inside = np.abs(np.fft.fftfreq(len(samples))) < carrier["width"] / 2 + 0.02
    return (np.fft.ifft(spectrum * is_inside) / GAINS[carrier["centre"]]).astype(np.complex64)


@pytest.fixture(scope="module")
def clean():
    parts = (GAINS[centre] * mix_samples(link.clean, centre) for centre, link in LINKS.items())
    return sum(parts).astype(np.complex64)


def test_estimated_channels_hold_their_carriers(clean):
    estimated = estimate_carriers(clean)
    np.testing.assert_allclose([each["centre"] for each in estimated], list(LINKS), atol=0.003)
    engine = Engine(Settings(profile=PROFILE | {"carriers": estimated}, **FEEDFORWARD))
    sent = engine.shield(clean)
    assert engine.meter.totals.undetected_fraction < 0.02
    for carrier in CARRIERS:
        assert LINKS[carrier["centre"]].simulate_error_rate(extract_carrier(sent, carrier), 35) == 0


@pytest.mark.usefixtures("skip_slow_advice")
def test_advise_lists_two_carriers():
    parts = (
        mix_samples(generate_signal("16QAM", 20_000, sps=8, pulse="rrc"), centre) * gain
        for centre, gain in ((-0.45, 1), (0.1, 0.5))
    )
    carriers = advise(sum(parts), method="feedforward").profile["carriers"]
    np.testing.assert_allclose([each["centre"] for each in carriers], [-0.45, 0.1], atol=0.003)


def test_each_carrier_spends_its_own_budget(clean):
    sent = protect(clean, profile=PROFILE, **FEEDFORWARD)
    ranges_db = (0.4, 1.3), (1.5, 3.3), (0.3, 3.3)
    for carrier, (low, high) in zip(CARRIERS, ranges_db, strict=True):
        link, own = LINKS[carrier["centre"]], extract_carrier(sent, carrier)
        assert link.simulate_error_rate(own, 35) == 0
        assert low < link.measure_loss_db(own) <= high


def test_unlisted_carrier_is_unchanged(clean):
    sent = protect(clean, profile=PROFILE | {"carriers": CARRIERS[::2]}, **FEEDFORWARD)
    before, after = (extract_carrier(x, CARRIERS[1])[500:-500] for x in (clean, sent))
    assert compute_psr_db(before, after) < -45


def test_push_sizes_and_the_block_do_not_change_the_output(clean):
    clean = np.pad(clean[:20_000], (100, 300))
    expected = protect(clean, profile=PROFILE, **FEEDFORWARD)
    assert not expected[clean == 0].any()
    engine, outputs = Engine(Settings(profile=PROFILE, **FEEDFORWARD)), []
    for part in np.split(clean, [1, 50, 50, 4000, 4001, 15_000]):
        outputs.append(engine.push(part))
        assert engine.held <= engine.delay
    np.testing.assert_allclose(np.concatenate([*outputs, engine.flush()]), expected, atol=1e-3)
    np.testing.assert_allclose(
        run_blocks(clean, shield(profile=PROFILE, **FEEDFORWARD)), expected, atol=1e-3
    )


def test_burst_end_releases_all_samples_and_disabling_passes_them(clean):
    engine = Engine(Settings(profile=PROFILE, **FEEDFORWARD))
    assert len(engine.push(clean[:3050], [Mark(2999, ends_burst=True)])) == 3000
    engine.flush()
    engine.enabled = False
    np.testing.assert_array_equal(engine.shield(clean[:3000]), clean[:3000])


def test_live_budget_applies_to_carriers_without_their_own(clean):
    settings = Settings(profile=PROFILE, **FEEDFORWARD)
    changed, clean = Engine(settings), clean[:20_000]
    changed.change_settings(max_loss_db=0.5)
    with pytest.raises(InputError, match=r"carriers\[\d\]: .*noncoherent"):
        Engine(replace(settings, disguise="16QAM", modulation="QPSK", detector="noncoherent"))
    outputs = Engine(settings).shield(clean), changed.shield(clean)
    steps_db = [
        np.diff([compute_psr_db(*(extract_carrier(x, c) for x in (clean, y))) for y in outputs])[0]
        for c in CARRIERS[:2]
    ]
    assert abs(steps_db[0]) < 0.1
    assert steps_db[1] < -3


def test_output_stays_within_full_scale(clean):
    loud = clean[:20_000] / np.abs(clean[:20_000].view(np.float32)).max()
    assert np.abs(protect(loud, profile=PROFILE, **FEEDFORWARD).view(np.float32)).max() <= 1


def test_early_overload_does_not_disable_later_clipping(clean):
    loud = clean[:20_000] / np.abs(clean[:20_000].view(np.float32)).max()
    loud = (1.3 * loud).view(np.float32).clip(-1, 1).view(np.complex64)
    overloaded = np.concatenate([4 * loud[:5000], loud])
    sent = protect(overloaded, profile=PROFILE, **FEEDFORWARD)
    assert compute_iq_peak(sent[:5000]) > 3
    assert compute_iq_peak(sent[6100:]) <= 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"carriers": []}, "carriers must be a list of 1 to 16"),
        ({"carriers": [{"centre": 0.1}]}, r"carriers\[0\] must be an object with a centre"),
        ({"carriers": [CARRIERS[0] | {"centre": 1}]}, r"carriers\[0\].centre"),
        ({"carriers": [CARRIERS[0] | {"seed": 1}]}, r"'seed' is no field of carriers\[0\]"),
        ({"carriers": [CARRIERS[0] | {"max_loss_db": 99}]}, r"carriers\[0\]: max_loss_db"),
        ({"carriers": [CARRIERS[0] | {"profile": "gsm"}]}, r"carriers\[0\]: profile gsm"),
        ({"carriers": [CARRIERS[0] | {"profile": PROFILE}]}, "must not list carriers"),
        ({"carriers": [CARRIERS[0], CARRIERS[1] | {"width": 0.3}]}, "must be at least 0.001"),
        ({"sps": 4}, "'sps' must be in each carrier's own profile"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_carrier_error_names_it(fields, message):
    with pytest.raises(InputError, match=message):
        Engine(Settings(profile=PROFILE | fields))
