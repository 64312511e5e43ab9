import numpy as np
import pytest
import safetensors.torch
import torch
from gnuradio.advshield import InputError, load_model
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal
from gnuradio.advshield.evaluation.accuracy import match_labels
from gnuradio.advshield.files.datasets.dataset import TEST
from gnuradio.advshield.files.datasets.generated import make_synthetic_dataset
from gnuradio.advshield.models import CLASSICAL_MODEL, HELD_OUT_MODELS, SHIPPED_MODELS
from gnuradio.advshield.models.cumulants import CumulantFeatures
from gnuradio.advshield.models.layers import view_as_planes
from gnuradio.advshield.signals.modulations import MODULATIONS
from reference_signals import compute_power, generate_noise, generate_signal


def read_file_metadata(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


@pytest.fixture(scope="module")
def measure_merged_accuracy():
    """A function that gives a model's accuracy at the paper's setting: 18 dB, five channels."""
    dataset = make_synthetic_dataset()
    rows = dataset.select_rows(TEST, 18, max_row_count=2600)
    frames, true_labels = (
        np.concatenate(list(dataset.iterate_frames(rows))),
        np.array(dataset.classes)[dataset.labels[rows]],
    )
    return lambda name: match_labels(load_model(name).tuned().names(frames), true_labels).mean()


def test_resnet18_meets_accuracy_floor(measure_merged_accuracy):
    assert measure_merged_accuracy("resnet18") >= 0.85


@pytest.mark.parametrize("name", [*HELD_OUT_MODELS, CLASSICAL_MODEL])
def test_held_out_classifiers_meet_accuracy_floor(measure_merged_accuracy, name):
    assert measure_merged_accuracy(name) >= 0.75


@pytest.mark.parametrize(("name", "sps"), [("GMSK", 2), ("GMSK", 8), ("OFDM", 0)])
def test_resnet18_recognises_stock_gmsk_and_ofdm(resnet, name, sps):
    frames = generate_stock_signal(name, sps, 16 * 1024).reshape(16, -1)
    assert match_labels(resnet.names(frames), name).mean() >= 0.8


@pytest.mark.parametrize(("name", "c42"), [("BPSK", -2), ("QPSK", -1), ("16QAM", -0.68)])
def test_cumulants_match_theoretical_values(name, c42):
    symbols = np.random.default_rng(0).choice(MODULATIONS[name].scheme.points, (1, 20000))
    features = CumulantFeatures()(
        view_as_planes(torch.from_numpy(symbols.astype(np.complex64) * 1j**0.3))
    )
    assert features.flatten()[0].item() == pytest.approx(c42, abs=0.03)


@pytest.mark.parametrize("name", ["QPSK", "16QAM"])
@pytest.mark.parametrize("sps", [2, 4, 8])
def test_resnet18_recognises_stock_qpsk_and_16qam(resnet, name, sps):
    clean = generate_stock_signal(name, sps, 32 * 1024)
    for samples in (
        clean,
        clean + np.float32(np.sqrt(compute_power(clean) / 63)) * generate_noise(len(clean)),
    ):
        assert match_labels(resnet.names(samples.reshape(32, -1)), name).mean() >= 0.8


def test_resnet18_recognises_recorded_qpsk(resnet, recordings_directory):
    samples = np.fromfile(recordings_directory / "qpsk_4sps_rrc025.cf32", np.complex64)
    assert match_labels(resnet.names(samples[: 24 * 1024].reshape(24, -1)), "QPSK").mean() >= 0.9


def test_tuned_model_matches_reference_logits(resnet):
    frames = torch.from_numpy(generate_signal("32QAM") + 0.03 * generate_noise(8192)).view(8, -1)
    tuned = resnet.tuned("cpu", torch.float32)
    torch.testing.assert_close(
        tuned.compute_logits(frames), resnet.compute_logits(frames), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_file_is_small_and_has_metadata(name):
    metadata = read_file_metadata(SHIPPED_MODELS[name])
    assert SHIPPED_MODELS[name].stat().st_size < 5e6
    assert metadata["format_version"] == ("3" if name == "feedforward" else "1")
    assert metadata["command"].startswith("advshield train ")


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"format_version": "4"}, "newer"),
        ({"architecture": "other"}, "damaged"),
        ({"width": "1000000"}, "width"),
        ({"width": "33"}, "damaged"),
        ({"classes": "[1, 2]"}, "damaged"),
        ({"frame_len": "1000000000"}, "frame length"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, change, expected_message):
    tensors = safetensors.torch.load_file(SHIPPED_MODELS["resnet18"])
    safetensors.torch.save_file(
        tensors, tmp_path / "m", read_file_metadata(SHIPPED_MODELS["resnet18"]) | change
    )
    with pytest.raises(InputError, match=expected_message):
        load_model(tmp_path / "m")


def test_truncated_model_file_is_rejected(tmp_path):
    (tmp_path / "m").write_bytes(SHIPPED_MODELS["resnet18"].read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "m")
