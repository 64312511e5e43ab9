import gc
import pickle
import random
import secrets
import sys
from contextlib import closing
from pathlib import Path

import pytest
from fork_server import ForkServer
from hypothesis import HealthCheck, settings
from parameter_sets import BOTH_PRECISIONS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
PRECISIONS = {"both_precisions": BOTH_PRECISIONS, "float32": ["float32"]}  # by marker
ESTIMATE_PROFILE = "gnuradio.advshield.protection.search.estimate_profile"
# These run first, longest first, so that no worker starts one while the others are finishing.
SLOW_FILES = (
    "test_examples.py",
    "test_mask.py",
    "test_engine.py",
    "test_receivers.py",
    "test_training.py",
    "test_link_study.py",
    "test_link_loss.py",
    "test_virtual_usrp.py",
    "test_link_methods.py",
    "test_gpu_command.py",
    "test_advise.py",
    "test_advise_whole_recording.py",
    "test_device_placement.py",
    "test_payloads.py",
    "test_paper_study.py",
    "test_stress.py",
    "test_manual.py",
)


@pytest.fixture(scope="session")
def resnet():
    """The shipped ResNet18 in plain float32."""
    from gnuradio.advshield import load_model

    return load_model("resnet18")


@pytest.fixture(scope="session")
def tiny_classifier():
    """A small untrained classifier, for tests that do not depend on its accuracy."""
    import torch
    from gnuradio.advshield.models.architectures import ARCHITECTURES
    from gnuradio.advshield.models.classifier import Classifier
    from gnuradio.advshield.signals.modulations import MODULATIONS

    torch.manual_seed(0)
    classes = tuple(MODULATIONS)[:30]
    return Classifier(ARCHITECTURES["inception"](len(classes), 4).eval(), classes)


@pytest.fixture(scope="session")
def recordings_directory():
    directory = Path(__file__).parents[2] / "shared" / "recordings"
    if not directory.is_dir():
        pytest.skip("the real recordings of ../shared/recordings are absent")
    return directory


@pytest.fixture(scope="session")
def fork_server():
    """Runs Python programs in their own processes, without importing torch for each."""
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture(scope="module")
def cached_profiles():
    return {}


@pytest.fixture
def profile_cache(cached_profiles, monkeypatch):
    """Memoise `estimate_profile`, a pure function, for tests that shield one signal many times.

    The fixture's value is the dict of results, which a test module shares.
    """
    from gnuradio.advshield.protection.families import FAMILIES, estimate_profile

    def estimate_cached_profile(observation, prior, families=None):
        profile_types = [family.profile for family in families or FAMILIES.values()]
        key = pickle.dumps((observation.samples, observation.band, prior, profile_types))
        if key not in cached_profiles:
            cached_profiles[key] = estimate_profile(observation, prior, families)
        return cached_profiles[key]

    monkeypatch.setattr(ESTIMATE_PROFILE, estimate_cached_profile)
    return cached_profiles


@pytest.fixture
def skip_profile_estimation(monkeypatch):
    """Leave every waveform undetected. Estimation takes up to 1 s on each noisy data set frame."""
    monkeypatch.setattr(ESTIMATE_PROFILE, lambda *_: None)


@pytest.fixture
def skip_slow_advice(monkeypatch):
    """Make `advise` skip its search for remedies, and its informed eavesdropper."""
    from gnuradio.advshield.evaluation.link import advice, remedies

    monkeypatch.setattr(remedies, "LOSSES_DB", ())
    monkeypatch.setattr(remedies, "_RECEIVER_OPTIONS", {})
    monkeypatch.setattr(advice, "_measure_informed_eavesdropper", lambda result: None)


@pytest.fixture
def advshield(capsys, tmp_path, monkeypatch):
    """A function that runs a command in a temporary directory and returns its JSON report."""
    import json

    from gnuradio.advshield.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(*args):
        status = main([*map(str, args), "--json"])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out)

    return run_command


@pytest.fixture
def run_failing_command(capsys, tmp_path, monkeypatch):
    """A function that runs a command that must fail, and returns its error message.

    It asserts exit status 2, one line on stderr, and no new or changed files.
    """
    from gnuradio.advshield.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(*args):
        original_contents = {
            path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
        }
        original_paths = set(tmp_path.rglob("*"))
        assert main(list(map(str, args))) == 2
        out, err = capsys.readouterr()
        assert not out
        assert len(err.strip().splitlines()) == 1
        assert set(tmp_path.rglob("*")) == original_paths
        assert all(path.read_bytes() == content for path, content in original_contents.items())
        return err

    return run_command


@pytest.fixture(autouse=True)
def repeatable_entropy(monkeypatch):
    """Seed `secrets`, so that unseeded engines differ from each other but tests are repeatable."""
    source = random.Random(0)
    monkeypatch.setattr(secrets, "token_bytes", source.randbytes)
    monkeypatch.setattr(secrets, "randbits", source.getrandbits)


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    """Warm each Shield block up on its shortest batches. Subprocesses run the full warm-up."""
    from gnuradio.advshield.protection import realtime

    monkeypatch.setattr(realtime, "_WARM_UP_SECONDS", 0)
    monkeypatch.setattr(realtime, "_get_max_batch_len", lambda settings: 0)


@pytest.fixture(autouse=True)
def default_log_level():
    """Restore GNU Radio's log level, which some commands change for the rest of the process."""
    if gr := sys.modules.get("gnuradio.gr"):
        gr.logging().set_default_level(gr.log_levels.info)


@pytest.fixture(autouse=True)
def precision(request, monkeypatch):
    """Force the dtype that the test's marker selects, even if the host must emulate it."""
    if not hasattr(request, "param"):
        return
    import torch
    from bfloat16_emulation import emulate_conv2d
    from gnuradio.advshield.models.device import get_fastest_dtype
    from gnuradio.advshield.protection import engine  # noqa: F401  loads every dtype user

    if request.node.get_closest_marker("float32"):
        monkeypatch.setattr("gnuradio.advshield.models.classifier.has_int8_kernels", lambda: False)
    dtype = getattr(torch, request.param)
    if dtype == torch.bfloat16 != get_fastest_dtype(torch.device("cpu")):
        monkeypatch.setattr(torch.nn.functional, "conv2d", emulate_conv2d)
    for name, module in list(sys.modules.items()):
        # Skip the defining module: a later import from it would keep the patch after the test.
        is_patchable = name.startswith("gnuradio.advshield.") and not name.endswith(".device")
        if is_patchable and "get_fastest_dtype" in vars(module):
            monkeypatch.setattr(module, "get_fastest_dtype", lambda device: dtype)


def pytest_collection_modifyitems(items):
    rank_by_file = {name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: rank_by_file.get(item.path.name, len(SLOW_FILES)))


def pytest_collection_finish():
    gc.freeze()  # so that no later collection traverses the imported modules


def pytest_generate_tests(metafunc):
    """Run a test in each precision of its marker, unless its own cases include `precision`."""
    if any("precision" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")):
        return
    for mark in metafunc.definition.iter_markers():
        if names := PRECISIONS.get(mark.name):
            metafunc.parametrize("precision", names, indirect=True)
