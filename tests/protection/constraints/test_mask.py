"""The time-frequency mask: out-of-band leakage, and the PSR of each burst and carrier."""

import warnings

import numpy as np
import pytest
from gnuradio.advshield import Engine, Settings, measure, protect
from parameter_sets import list_cycled_cases
from reference_modems import (
    ROLLOFF,
    TAIL_SYMBOL_COUNT,
    SceneBurst,
    compute_band_energy,
    compute_energy,
    compute_in_band_psr_db,
    compute_leakage_dbc,
    count_decision_errors,
    demodulate_rrc,
    generate_random_scene,
    make_band_mask,
    make_square_qam,
    mix_with_carrier,
    modulate_packet,
    modulate_rrc,
)
from reference_signals import compute_iq_peak, compute_psr_db, generate_noise, push_in_chunks, to_db
from scipy import signal

LINK_METHODS = ["feedforward", "dc-pgd-link"]
# The default budget gives 16QAM -16 dB, and an undetected waveform -44 dB.
MIN_DETECTED_PSR_DB = -21
pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("profile_cache"),
]


@pytest.fixture
def make_qpsk():
    rng = np.random.default_rng(0)
    return lambda symbol_count, *args, **options: modulate_rrc(
        rng.choice(make_square_qam(4), symbol_count), *args, **options
    )


@pytest.fixture(params=LINK_METHODS)
def perturb_at_psr(request):
    """A function that returns a link method's perturbation at `psr_db=-20`.

    Each step of `dc-pgd-link` ends with the same projection, so one step tests the mask.
    """

    def compute_perturbation(clean, **settings):
        clean = clean.astype(np.complex64)
        defaults = {"method": request.param, "psr_db": -20, "steps": 1, "seed": 0}
        return protect(clean, **defaults | settings) - clean

    return compute_perturbation


@pytest.fixture(params=[-20, None], ids=["PSR", "margin"])
def perturb(request, perturb_at_psr):
    """`perturb_at_psr`, at `psr_db=-20` and under the default loss budget."""
    return lambda clean, **settings: perturb_at_psr(clean, psr_db=request.param, **settings)


def protect_and_record_warnings(clean, **settings):
    """Return the output of `feedforward`, and the text of all its warnings."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", UserWarning)
        sent = protect(clean, method="feedforward", seed=0, **settings)
    return sent, "\n".join(str(record.message) for record in records)


def perturb_second_burst(first, second, perturb):
    return perturb(np.r_[first, np.zeros(500), second])[-len(second) :]


@pytest.mark.parametrize(("sps", "centre"), [(6, 0), (8, 0.034)])
def test_burst_after_other_band_does_not_leak(make_qpsk, perturb, sps, centre):
    second = make_qpsk(4096, 8, centre)
    perturbation = perturb_second_burst(make_qpsk(4096, sps), second, perturb)
    assert compute_leakage_dbc(perturbation, second, centre, 1.35 / 8) < -65


def test_short_burst_does_not_leak_into_previous_channel(make_qpsk, perturb):
    short_burst = make_qpsk(16, 8, 0.25) * signal.windows.tukey(128, 0.3)
    perturbation = perturb_second_burst(make_qpsk(2048, 8, -0.25), short_burst, perturb)
    leakage = compute_band_energy(perturbation, make_band_mask(128, -0.25, 0.17))
    assert to_db(leakage / compute_band_energy(short_burst, slice(None))) < -65
    # The burst is undetected, so it gets the PSR that 4096QAM tolerates.
    assert compute_in_band_psr_db(perturbation, short_burst, 0.25, 0.17) > -46


def test_perturbation_follows_untagged_hops(make_qpsk, perturb):
    centres = np.random.default_rng(1).choice([-0.3, -0.1, 0.1, 0.3], 64)
    hops = np.array([make_qpsk(32, 16, centre) for centre in centres])
    perturbation = perturb(hops.ravel()).reshape(hops.shape)
    rows = zip(perturbation, hops, centres, strict=True)
    assert np.median([compute_leakage_dbc(*row, 0.2 / 1.1) for row in rows]) < -45


@pytest.mark.parametrize(
    ("sps", "rolloff", "wrong_hint"), [(4, 0.1, "rolloff 0.35"), (8, 0.35, "sps 4")]
)
def test_wrong_hint_warns_and_does_not_leak(make_qpsk, perturb, sps, rolloff, wrong_hint):
    clean = make_qpsk(4096, sps, rolloff=rolloff)
    assert compute_leakage_dbc(perturb(clean, sps=4), clean, 0, (1 + rolloff) / sps) < -65
    _, warning_text = protect_and_record_warnings(clean, sps=4)
    assert [hint for hint in ("rolloff 0.35", "sps 4") if hint in warning_text] == [wrong_hint]


@pytest.mark.parametrize("start", [0, 16384])
@pytest.mark.parametrize("sps", [None, 16])
def test_weak_carrier_gets_its_own_psr(make_qpsk, perturb_at_psr, start, sps):
    strong, weak = (
        make_qpsk(2560, 16, -0.125),
        make_qpsk(2560, 16, 0.125, level=0.2 * 10 ** (-15 / 20)),
    )
    perturbation = perturb_at_psr(strong + weak * (np.arange(len(weak)) >= start), sps=sps)
    assert -23 < compute_in_band_psr_db(perturbation[20000:], weak[20000:], 0.125, 0.09) < -17
    assert -23 < compute_in_band_psr_db(perturbation, strong, -0.125, 0.09) < -17


def test_two_carriers_over_noise_each_get_their_psr(make_qpsk, perturb_at_psr):
    clean = make_qpsk(2048, 16, -0.2) + make_qpsk(2048, 16, 0.2) + 0.016 * generate_noise(32768)
    perturbation = perturb_at_psr(clean, sps=16)
    assert all(
        -23 < compute_in_band_psr_db(perturbation, clean, centre, 0.085) < -17
        for centre in (-0.2, 0.2)
    )
    assert compute_in_band_psr_db(perturbation, clean, 0, 0.2) < -15


@pytest.mark.parametrize("spur", ["tone", "image"])
def test_carrier_with_spur_is_protected(make_qpsk, spur):
    clean = make_qpsk(4096, 8, 0.15)
    clean += 0.056 * (
        clean.conj() if spur == "image" else mix_with_carrier(np.full(len(clean), 0.2), -0.3)
    )
    sent, warning_text = protect_and_record_warnings(clean, sps=8)
    assert "probably not hidden" not in warning_text
    assert compute_in_band_psr_db(sent - clean, clean, 0.15, 0.17) > -14


def test_pilot_tone_does_not_raise_data_psr(make_qpsk, perturb_at_psr):
    data = make_qpsk(4096, 8, level=0.1)
    assert -24 < compute_in_band_psr_db(perturb_at_psr(data + 0.2), data, 0.04, 0.05) < -17


def test_narrow_spectral_gap_is_not_perturbed(perturb):
    occupied = np.abs(np.abs(np.fft.fftfreq(65536)) - 0.1) < 0.095
    phases = np.random.default_rng(0).random(65536)
    clean = (
        0.15
        * np.fft.ifft(occupied * np.exp(2j * np.pi * phases))
        / np.sqrt(occupied.mean() / 65536)
    )
    gap, in_band = make_band_mask(65536, 0, 0.005), make_band_mask(65536, 0.1, 0.005)
    leakage = compute_band_energy(perturb(clean), gap)
    assert to_db(leakage / compute_band_energy(clean, in_band)) < -50


def test_bursts_over_noise_floor_each_get_their_psr(make_qpsk, perturb_at_psr):
    clean, starts = 3e-4 * generate_noise(30000), 1430 + 2880 * np.arange(10)
    for start in starts:
        clean[start : start + 1400] += make_qpsk(140, 10)
    perturbation = perturb_at_psr(clean)
    psrs_db = [
        compute_in_band_psr_db(perturbation[s : s + 1400], clean[s : s + 1400]) for s in starts
    ]
    assert -23 < min(psrs_db) <= max(psrs_db) < -18


def test_full_scale_gmsk_does_not_leak(perturb):
    bits = np.random.default_rng(0).choice([-1, 1], 1000)
    frequency = np.convolve(np.repeat(bits, 25), signal.windows.gaussian(101, 8.25), "same") / 20.68
    clean = mix_with_carrier(np.exp(1j * np.cumsum(np.pi / 50 * frequency)), 0.104)
    perturbation = perturb(clean)
    assert compute_leakage_dbc(perturbation, clean, 0.104, 0.18) < -80
    assert compute_iq_peak(clean + perturbation) <= 1 + 1e-6
    assert compute_in_band_psr_db(perturbation, clean) > -23


@pytest.mark.parametrize("gains", [(0.1, 1), (1, 0.01), (1e-7, 1)])
def test_level_step_causes_no_symbol_errors(make_qpsk, perturb, gains):
    symbols = np.random.default_rng(0).choice(make_square_qam(4), 1536)
    levels = np.repeat(np.float32(gains), (6000, 6288))
    clean = modulate_rrc(symbols, 8) * levels
    received = demodulate_rrc((clean + perturb(clean)) / levels, 8)
    assert count_decision_errors(received, symbols, make_square_qam(4)) == 0


def test_measured_leakage_uses_each_segment_spectrum(make_qpsk):
    wide, narrow = make_qpsk(8192, 2), make_qpsk(4096, 8)
    clean = np.r_[wide, np.zeros(500), narrow].astype(np.complex64)
    assert measure(clean, protect(clean, method="feedforward", seed=0)).out_of_band_dbc < -65
    # A tone inside the wide burst's band, but outside the narrow one's.
    tone = np.r_[np.zeros(len(wide) + 500), mix_with_carrier(np.full(len(narrow), 0.002), 0.2)]
    expected_dbc = to_db(compute_energy(tone) / compute_energy(clean))
    assert measure(clean, clean + tone).out_of_band_dbc == pytest.approx(expected_dbc, abs=0.5)


def test_signal_outside_stated_band_is_sent_with_warning(perturb_at_psr):
    with pytest.warns(UserWarning, match="stated band"):
        perturbation = perturb_at_psr(np.full(40000, 0.2), samp_rate=1, bandwidth=0.1, offset=0.3)
    assert to_db(compute_energy(perturbation) / 40000 / 0.2**2 + 1e-30) < -20


def test_dc_pgd_spends_psr_in_stated_band_without_signal():
    clean = np.full(8192, 0.2, np.complex64)
    band = {"samp_rate": 1, "bandwidth": 0.1, "offset": 0.3}
    sent = protect(clean, method="dc-pgd", psr_db=-20, seed=0, **band)
    assert compute_psr_db(clean, sent) == pytest.approx(-20, abs=0.3)
    spectra = np.fft.fft((sent - clean).reshape(-1, 1024))
    # Its sign step and its time mask leak energy. White noise would have 0.1 of it in the band.
    in_band = make_band_mask(1024, 0.3, 0.1)
    assert compute_energy(spectra[:, in_band]) / compute_energy(spectra) > 0.5


def test_default_budget_warns_only_of_unprotected_signal(make_qpsk):
    clean, settings = make_qpsk(4096, 8), {"method": "feedforward", "seed": 0}
    assert protect_and_record_warnings(clean)[1] == ""
    with pytest.warns(UserWarning, match="stated band"):
        protect(clean, samp_rate=1, bandwidth=0.1, offset=0.35, **settings)
    with pytest.warns(UserWarning, match="second carrier"):
        protect(
            mix_with_carrier(clean, 0.2) + 0.1 * mix_with_carrier(clean[::-1], -0.2), **settings
        )


def build_scene(layout, sps, *, peak=0.3, noise_floor=False, tone_frequency=None):
    """Return `(samples, bursts, channels)` as `generate_random_scene` does.

    Each row of `layout` is a burst's `(start, symbol_count, centre, order, level_db)`. The noise
    floor is 57 dB below the weakest burst, and the tone is at that burst's level.
    """
    rng, bursts = np.random.default_rng(0), []
    for start, symbol_count, centre, order, _ in layout:
        points = make_square_qam(order)
        bursts.append(SceneBurst(start, centre, sps, points, rng.choice(points, symbol_count)))
    samples = np.zeros(max(burst.span.stop for burst in bursts) + 1000, complex)
    levels = [10 ** (row[-1] / 20) for row in layout]
    for burst, level in zip(bursts, levels, strict=True):
        samples[burst.span] += modulate_packet(burst.symbols, sps, burst.centre, level)
    channels = {(burst.centre, (1 + ROLLOFF) / sps) for burst in bursts}
    if noise_floor:
        samples += min(levels) * 10 ** (-57 / 20) * generate_noise(len(samples))
    if tone_frequency is not None:
        samples += mix_with_carrier(np.full(len(samples), min(levels)), tone_frequency)
        channels.add((tone_frequency, 0.5 / sps))
    return (samples * peak / compute_iq_peak(samples)).astype(np.complex64), bursts, channels


def build_layout(rows, sps, order):
    """Return a `build_scene` layout at 0 Hz from rows of `(gap_len, symbol_count, level_db)`."""
    layout, stop = [], 0
    for gap_len, symbol_count, level_db in rows:
        layout.append((stop + gap_len, symbol_count, 0.0, order, level_db))
        stop += gap_len + (symbol_count + 2 * TAIL_SYMBOL_COUNT) * sps
    return layout


def check_scene(scene, sent, budget_db):
    """Check the peak, the leakage, and each burst's symbol errors and PSR."""
    clean, bursts, channels = scene
    perturbation = sent.astype(complex) - clean
    assert compute_iq_peak(sent) <= max(1, compute_iq_peak(clean))

    fft_len = 2 * len(clean)
    out_of_band = ~np.any(
        [make_band_mask(fft_len, centre, 1.1 * width) for centre, width in channels], 0
    )
    leakage, clean_leakage = (
        compute_energy(np.fft.fft(x, fft_len)[out_of_band]) / fft_len / compute_energy(clean)
        for x in (perturbation, clean)
    )
    assert to_db(leakage + 1e-30) < max(-65, to_db(clean_leakage + 1e-30))

    for burst in bursts:
        assert burst.count_errors(sent) <= burst.count_errors(clean)
        burst_psr_db = to_db(burst.compute_energy(perturbation) / burst.compute_energy(clean))
        max_shortfall_db = 3 if len(burst.symbols) >= 64 else 6  # a documented limit
        assert (
            budget_db - max_shortfall_db < burst_psr_db < budget_db + 3
            if budget_db
            else burst_psr_db > -47 - max_shortfall_db
        )


def protect_and_check_scene(scene, budget_db):
    sent = protect(scene[0], method="feedforward", psr_db=budget_db, seed=0)
    check_scene(scene, sent, budget_db)


@pytest.mark.parametrize(("seed", "budget_db"), list_cycled_cases(range(30), [-22, None]))
def test_random_scene_meets_peak_leakage_and_psr_limits(seed, budget_db):
    method = "feedforward" if seed < 24 else "dc-pgd-link"
    rng = np.random.default_rng(seed)
    scene = clean, (first, *_), _ = generate_random_scene(rng)
    hints = [{}, {"sps": first.sps}, {"sps": 5}, {"modulation": "BPSK"}][rng.integers(4)]
    call_sizes = [*rng.choice([31, 500, 1024, 9000, 50000], 3).tolist(), 4000]
    engine = Engine(Settings(method=method, psr_db=budget_db, seed=0, **hints))
    check_scene(scene, push_in_chunks(engine, clean, call_sizes), budget_db)
    if budget_db is None:
        # Overlapping carriers may stay undetected, so the scene alone does not require detection.
        # A burst that follows it on one of its channels does.
        final_burst = SceneBurst(
            0, first.centre, first.sps, first.points, rng.choice(first.points, 600)
        )
        clean = modulate_packet(
            final_burst.symbols, final_burst.sps, final_burst.centre, compute_iq_peak(clean) / 4
        )
        sent = push_in_chunks(engine, clean, call_sizes)
        assert final_burst.count_errors(sent) == 0
        assert compute_psr_db(clean, sent) > MIN_DETECTED_PSR_DB


@pytest.mark.parametrize(("sps", "order"), [(2, 16), (4, 4), (4, 16), (8, 4)])
def test_bursts_over_noise_floor_do_not_leak(sps, order):
    rows = [(0, 500, -6), (3000, 38, 0), (0, 127, -6), (3000, 250, 0), (100, 59, -6), (3000, 45, 0)]
    scene = build_scene(build_layout(rows, sps, order), sps, noise_floor=True)
    protect_and_check_scene(scene, -22)


def test_short_burst_beside_stronger_carrier_gets_its_psr():
    layout = [
        (0, 1455, 0.142, 4, -6),
        (35304, 154, 0.142, 4, 0),
        (9134, 522, -0.142, 16, -13),
        (22146, 34, -0.142, 16, -19),
        (23446, 83, -0.142, 16, -13),
        (28822, 391, -0.142, 16, -13),
        (18680, 268, -0.071, 16, -15),
        (25496, 533, -0.071, 16, -20),
        (38672, 39, 0.0, 16, -20),
    ]
    protect_and_check_scene(build_scene(layout, 24, noise_floor=True), -22)


def test_bursts_in_one_window_each_get_their_psr():
    rows = [(0, 417, -6), (100, 66, -6), (0, 113, 0), (100, 35, -6), (100, 47, 0), (0, 54, -6)]
    rows += [(0, 82, 0), (100, 714, -6), (100, 62, 0), (100, 84, 0), (0, 83, -6)]
    scene = build_scene(build_layout(3 * rows, 2, 4), 2, peak=1, noise_floor=True)
    protect_and_check_scene(scene, -22)


def test_carrier_at_working_band_edge_does_not_alias():
    layout = [
        (0, 1087, -0.142, 16, -6),
        (13236, 102, -0.142, 16, 0),
        (14652, 285, 0.283, 16, 0),
        (18264, 64, -0.142, 16, -6),
        (19224, 143, 0.283, 16, 0),
        (4627, 80, 0.142, 4, -14),
        (8779, 40, 0.425, 4, -14),
        (12451, 548, 0.142, 4, -8),
        (19219, 35, 0.142, 4, -8),
        (19931, 89, 0.425, 4, -8),
    ]
    protect_and_check_scene(build_scene(layout, 12, noise_floor=True), None)


@pytest.mark.parametrize("tone_frequency", [0.25, 0.5])
def test_unmodulated_carrier_causes_no_division_by_zero(tone_frequency):
    scene = build_scene([(15518, 799, 0.0, 4, 0)], 8, tone_frequency=tone_frequency)
    protect_and_check_scene(scene, None)
