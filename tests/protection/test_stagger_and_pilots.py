"""OQPSK, arbitrary pulse taps and CW pilots, against a matched filter with ideal timing."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gnuradio.advshield import Engine, Settings
from gnuradio.filter import firdes
from payloads import FskLink
from reference_modems import make_square_qam
from reference_signals import compute_psr_db
from scipy import signal, special
from simulated_gpu import simulate_gpu

SYMBOL_COUNT, AMPLITUDE = 6000, 0.15
SKIPPED = slice(20, -20)


@dataclass
class Link:
    """QAM whose Q lags by `stagger` symbols, with a `pilot` 15 dB down at that carrier offset."""

    sps: int = 4
    stagger: float = 0.0
    pilot: float | None = None
    carrier: float = 0.0
    order: int = 4
    taps: np.ndarray | None = None

    def __post_init__(self):
        if self.taps is None:
            self.taps = np.array(firdes.root_raised_cosine(1, self.sps, 1, 0.35, 24 * self.sps + 1))
        self.points = make_square_qam(self.order)
        self.points = self.points / np.sqrt(np.mean(np.abs(self.points) ** 2))
        self.symbols = np.random.default_rng(1).choice(self.points, SYMBOL_COUNT)
        self.lag = round(self.stagger * self.sps)
        self.taps = self.taps * np.sqrt(self.sps / (self.taps @ self.taps))
        real, imaginary = (
            np.pad(signal.upfirdn(self.taps, part, self.sps), (lag, self.lag - lag))
            for part, lag in ((self.symbols.real, 0), (self.symbols.imag, self.lag))
        )
        steps = np.arange(len(real))
        self.oscillator = AMPLITUDE * np.exp(1j * (0.9 + 2 * np.pi * self.carrier * steps))
        self.tone = 0 * steps
        if self.pilot is not None:
            self.tone = 10 ** (-15 / 20) * np.exp(1j * (0.4 + 2 * np.pi * self.pilot * steps))
        self.clean = ((real + 1j * imaginary + self.tone) * self.oscillator).astype(np.complex64)

    def sample_symbols(self, samples):
        filtered = signal.fftconvolve(samples / self.oscillator - self.tone, self.taps[::-1])
        filtered = filtered[len(self.taps) - 1 :] / self.sps
        real, imaginary = filtered.real[:: self.sps], filtered.imag[self.lag :: self.sps]
        return (real[:SYMBOL_COUNT] + 1j * imaginary[:SYMBOL_COUNT])[SKIPPED]

    def compute_loss_db(self, sent):
        """The rise in SNR for an error rate of 0.001 on each axis, in AWGN at equal power."""
        snrs_db, required_db = np.arange(0, 40, 0.02), []
        spacing = np.abs(self.points.real).min()
        for samples in (self.clean, sent):
            offsets = (self.sample_symbols(samples) - self.symbols[SKIPPED]).view(float)
            levels = self.symbols[SKIPPED].view(float)
            margins = np.concatenate(
                [
                    (spacing - sign * offsets)[sign * levels < levels.max() - spacing]
                    for sign in (1, -1)
                ]
            )
            assert margins.min() > 0
            counts, edges = np.histogram(margins / np.std(samples), 400)
            scaled = AMPLITUDE * edges[:-1] * 10 ** (snrs_db[:, None] / 20)
            required_db.append(
                snrs_db[np.argmax(special.ndtr(-scaled) @ counts < len(levels) / 1e3)]
            )
        return required_db[1] - required_db[0]


def shield_link(link, fields=None, **settings):
    profile = None if fields is None else {"format_version": 1, "sps": link.sps} | fields
    engine = Engine(Settings(**{"method": "feedforward"} | settings, seed=0, profile=profile))
    sent = engine.shield(link.clean)
    assert engine.meter.totals.undetected_fraction == 0
    assert engine.meter.totals.mixed == 0
    return engine.profile, sent


def assert_budget_is_spent(link, sent):
    assert compute_psr_db(link.clean, sent) > {4: -16, 16: -23}[link.order]
    assert link.compute_loss_db(sent) <= 3.3


RRC_QPSK = {"pulse": "rrc", "rolloff": 0.35, "constellations": ["QPSK"]}


@pytest.mark.parametrize("fields", [None, RRC_QPSK | {"iq_stagger": 0.5}], ids=["blind", "stated"])
@pytest.mark.parametrize(("sps", "carrier"), [(2, 0), (4, 0), (4, 1e-5), (6, 0.11), (8, -0.3)])
def test_oqpsk_is_detected_and_keeps_its_budget(sps, carrier, fields):
    link = Link(sps, stagger=0.5, carrier=carrier)
    profile, sent = shield_link(link, fields)
    assert profile.describe_waveform().startswith(f"OQPSK, {sps} samples per symbol, RRC")
    assert_budget_is_spent(link, sent)


def test_oqpsk_takes_refining_steps_and_a_disguise():
    link = Link(stagger=0.5)
    assert_budget_is_spent(link, shield_link(link, method="dc-pgd-link", steps=1)[1])
    values = link.sample_symbols(shield_link(link, disguise="16QAM")[1])
    levels = np.abs(values.view(float)) * np.sqrt(10)
    assert np.minimum(np.abs(levels - 1), np.abs(levels - 3)).max() < 0.1
    assert link.compute_loss_db(shield_link(link, disguise="16QAM")[1]) < 7


@pytest.mark.parametrize("constellations", [None, ["QPSK"]])
@pytest.mark.parametrize("stagger", [0, 0.5])
def test_stated_taps_need_no_named_pulse(stagger, constellations):
    """The taps are those of a minimum-phase root of a raised cosine, so they are not symmetric."""
    symmetric = Link().taps
    taps = signal.minimum_phase(np.convolve(symmetric, symmetric), n_fft=1 << 14)
    link = Link(stagger=stagger, taps=taps)
    fields = {"pulse": taps, "iq_stagger": stagger, "constellations": constellations}
    assert_budget_is_spent(link, shield_link(link, fields)[1])


@pytest.mark.parametrize("is_stated", [False, True], ids=["blind", "stated"])
@pytest.mark.parametrize(
    "link",
    [
        Link(pilot=0.0),
        Link(pilot=0.0, carrier=0.05),
        Link(pilot=0.0, order=16),
        Link(pilot=0.0, stagger=0.5),
        Link(pilot=0.16),
        Link(pilot=-0.2),
        Link(pilot=0.35, carrier=-0.1),
    ],
    ids=lambda link: f"{link.pilot}-{link.carrier}-{link.order}-{link.stagger}",
)
def test_cw_pilot_is_unchanged_and_the_signal_is_protected(link, is_stated):
    name = {4: "QPSK", 16: "16QAM"}[link.order]
    fields = {"constellations": [name], "iq_stagger": link.stagger, "pilot_tones": [link.pilot]}
    profile, sent = shield_link(link, RRC_QPSK | fields if is_stated else None)
    assert profile.name == ("OQPSK" if link.stagger else name)
    assert profile.pilot_tones == pytest.approx([link.pilot], abs=1e-5)
    assert_budget_is_spent(link, sent)
    tone = link.tone * link.oscillator
    change = np.vdot(tone, sent - link.clean) / np.vdot(tone, tone)
    assert abs(change) < (0.05 if link.pilot == 0 else 0.01)


def test_stated_pilot_may_lie_under_the_signal():
    link = Link(pilot=0.08)
    profile, sent = shield_link(link, {"pilot_tones": [link.pilot]})
    assert (profile.name, profile.pulse) == ("QPSK", "rrc")
    assert_budget_is_spent(link, sent)


@pytest.mark.parametrize("cutoff", [None, 0.35, 0.5])
def test_gmsk_is_not_detected_as_oqpsk(cutoff):
    """`cutoff` is that of a transmit filter, in symbol rates."""
    bits = np.random.default_rng(0).integers(2, size=2000)
    clean = FskLink("GMSK", 2, 4, 0.5, bt=0.5).modulate_indices(
        np.r_[np.resize(bits[:24], 780), bits]
    )
    if cutoff:
        clean = signal.fftconvolve(clean, signal.firwin(21, cutoff, fs=4))
    engine = Engine(Settings(method="feedforward"))
    engine.shield(clean.astype(np.complex64))
    assert all(each.to_report()["kind"] != "linear" for each in engine.meter.airtime_by_waveform)


@pytest.mark.float32
@pytest.mark.skipif(torch.cuda.is_available(), reason="the simulation needs a host with no GPU")
def test_stagger_pilot_and_sync_words_run_on_a_gpu():
    link = Link(stagger=0.5, pilot=0.0)
    fields = RRC_QPSK | {"iq_stagger": 0.5, "pilot_tones": [0], "sync_words": ["1357" * 4]}
    with simulate_gpu() as counts:
        _, sent = shield_link(link, fields, device="cuda")
    assert counts["uploads"]
    assert_budget_is_spent(link, sent)


def test_transparent_budget_leaves_staggered_symbols_alone():
    link = Link(stagger=0.5)
    sent = shield_link(link, transparent=True, sps=4, psr_db=-16)[1]
    assert np.abs(sent - link.clean).max() < 1e-3 * np.abs(link.clean).max()
