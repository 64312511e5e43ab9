"""Channel models and the intercept link, against their theoretical distributions."""

import math

import numpy as np
import pytest
import torch
from gnuradio.advshield.signals.band import Band
from gnuradio.advshield.signals.channels import CHANNELS, Channel, make_torch_rng
from gnuradio.advshield.signals.link import InterceptLink
from reference_signals import compute_out_of_band_fraction, compute_power, generate_noise, to_db
from scipy import special, stats


def sample_channel_gains(kind, row_count=3000, sample_count=1, doppler=5e-5):
    channel = Channel(kind, math.inf, make_torch_rng(1), row_count=row_count, doppler=doppler)
    return channel(torch.ones(row_count, sample_count, dtype=torch.complex64)).numpy()


@pytest.mark.parametrize(
    ("kind", "distribution"),
    [
        ("rayleigh", stats.rayleigh(scale=0.5**0.5)),
        ("rician", stats.rice(6**0.5, scale=8**-0.5)),  # k = b² / 2 = 3
        ("nakagami", stats.nakagami(2)),
    ],
)
def test_fading_envelope_matches_distribution(kind, distribution):
    assert stats.kstest(np.abs(sample_channel_gains(kind)[:, 0]), distribution.cdf).statistic < 0.03


def test_rayleigh_autocorrelation_matches_clarke_model():
    gain = sample_channel_gains("rayleigh", sample_count=100, doppler=0.01)
    correlation = np.mean(gain * gain[:, :1].conj(), 0).real
    np.testing.assert_allclose(
        correlation, special.j0(2 * np.pi * 0.01 * np.arange(100)), atol=0.06
    )


def test_static_multipath_is_time_invariant_with_unit_gain():
    impulses = torch.zeros(1, 200, dtype=torch.complex64)
    impulses[0, ::100] = 1
    first, second = Channel("static", math.inf, make_torch_rng(0))(impulses).numpy().reshape(2, 100)
    np.testing.assert_array_equal(first, second)
    assert np.count_nonzero(first) > 1
    assert np.sum(np.abs(first) ** 2) == pytest.approx(1)


@pytest.mark.parametrize("snr_db", [-20, 0, 18])
def test_awgn_is_white_at_requested_snr(snr_db):
    added_noise = Channel("awgn", snr_db, make_torch_rng(0))(
        torch.zeros(1, 50000, dtype=torch.complex64), 3.0
    )
    assert to_db(9 / compute_power(added_noise[0].numpy())) == pytest.approx(snr_db, abs=0.1)
    assert compute_out_of_band_fraction(added_noise[0].numpy(), 0.5) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("kind", CHANNELS)
def test_channel_output_is_independent_of_chunk_size(kind):
    samples = torch.from_numpy(generate_noise(3000))[None]
    channel = Channel(kind, 10, make_torch_rng(3))
    chunked_output = torch.cat([channel(chunk) for chunk in samples.split([1, 2, 997, 2000], 1)], 1)
    torch.testing.assert_close(chunked_output, Channel(kind, 10, make_torch_rng(3))(samples))


def test_link_randomises_timing_phase_frequency_and_gain():
    tones = torch.exp(2j * torch.pi * 0.125 * torch.arange(1280)).expand(500, -1)
    frames = InterceptLink(snr_db=math.inf, filter=None)(tones, 1024, make_torch_rng(0)).numpy()
    freq_error = np.angle(np.sum(frames[:, 1:] * frames[:, :-1].conj(), 1)) / (2 * np.pi) - 0.125
    for values, low, high in [
        (freq_error, -1e-3, 1e-3),
        (np.angle(frames[:, 0]), -np.pi, np.pi),
        (to_db(compute_power(frames)), -6, 6),
    ]:
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).statistic < 0.08
    impulses = torch.zeros(500, 1280, dtype=torch.complex64)
    impulses[:, 640] = 1
    frames = InterceptLink(snr_db=math.inf, filter=None, max_gain_db=0)(
        impulses, 1024, make_torch_rng(0)
    ).abs()
    assert len(set(frames.argmax(1).tolist())) > 150
    assert frames.amax(1).min() < 0.7  # sinc(1/2): the impulse lies between two samples


@pytest.mark.parametrize("kind", CHANNELS)
def test_link_gradient_matches_finite_difference(kind):
    link = InterceptLink(kind, math.inf, "butter", Band(0.6))
    windows, direction, weights = (
        torch.from_numpy(generate_noise(1280, seed))[None] for seed in range(3)
    )

    def compute_loss(samples):
        return (link(samples, 1024, make_torch_rng(0)) * weights[:, :1024]).real.sum()

    (gradient,) = torch.autograd.grad(compute_loss(windows.requires_grad_()), windows)
    finite_difference = (compute_loss(windows + direction) - compute_loss(windows)).item()
    assert (gradient.conj() * direction).real.sum().item() == pytest.approx(
        finite_difference, rel=1e-3, abs=1e-2
    )
