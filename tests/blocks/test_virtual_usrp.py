"""The shipped radio flowgraphs, through the real UHD blocks."""

import json
import re
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from reference_signals import generate_noise, generate_signal, shift_frequency
from virtual_usrp import DEVICE_ARGS, VirtualUsrp, find_namespace_command

RADIO_OPTIONS = ("--device-args", DEVICE_ARGS, "--freq", "915e6")


@pytest.fixture(scope="module")
def usrp(tmp_path_factory):
    if (prefix := find_namespace_command()) is None:
        pytest.skip("UHD broadcasts, and no network namespace can be made here")
    libraries = Path(sys.base_prefix, "lib")
    if not any(
        any(libraries.glob(f"{subdirectory}uhd/modules/*soapy*")) for subdirectory in ("", "*/")
    ):
        pytest.skip("this UHD lacks its SoapySDR module")
    with closing(VirtualUsrp(tmp_path_factory.mktemp("air"), prefix)) as radio:
        yield radio


def write_received_samples(usrp, samples):
    """Write the receiver's input: `samples` with a frequency offset, a DC spike and noise."""
    received = (
        shift_frequency(samples, 0.004)
        + np.complex64(0.01)
        + np.float32(0.008) * generate_noise(len(samples))
    )
    (received.view(np.float32) * 32767).round().astype(np.int16).tofile(usrp.sample_path)


def read_transmitted_samples(usrp):
    return (np.fromfile(usrp.sample_path, np.int16) / np.float32(32767)).view(np.complex64)


@pytest.mark.parametrize(
    ("options", "message"),
    [((), "--freq"), (("--freq", "915", "--method", "noise"), "cannot tune")],
)
def test_transmitter_requires_supported_frequency(usrp, options, message):
    for command in (("example", "usrp_tx"), ("air", "send")):
        status, output = usrp.run_command(*command, "--device-args", DEVICE_ARGS, *options)
        assert status
        assert message in output
    assert not usrp.count_transmitted_samples()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("usrp_rx", *RADIO_OPTIONS, "--samp-rate", "300e3"), "such as 300300.3"),
        (("usrp_rx", "--device-args", "type=b200", *RADIO_OPTIONS[2:]), "check its cable"),
        (
            ("soapy_eavesdropper", "--driver", "absent", *RADIO_OPTIONS[2:]),
            "cannot open the absent radio",
        ),
        (("soapy_eavesdropper", "--driver", "virtual", *RADIO_OPTIONS[2:]), "rejects this antenna"),
    ],
)
def test_radio_failure_prints_one_line_error(usrp, command, message):
    status, output = usrp.run_command("example", *command)
    assert status
    assert message in output.splitlines()[-1]
    assert "Traceback" not in output


def test_receiver_decodes_shielded_transmitter(usrp):
    status, output = usrp.run_command(
        "example",
        "usrp_tx",
        *RADIO_OPTIONS,
        until=lambda _: usrp.count_transmitted_samples() > 700_000,
    )
    assert status == 0, output
    assert usrp.read_driver_report() | {"underflows": 0} == {
        "underflows": 0,
        "clipped": 0,
        "gain": 0,
        "frequency": 915e6,
        "bandwidth": 0,
    }
    write_received_samples(usrp, read_transmitted_samples(usrp))
    status, output = usrp.run_command(
        "example", "usrp_rx", *RADIO_OPTIONS, until=lambda text: text.count("error rate") > 1
    )
    assert status == 0, output
    assert float(re.findall(r"bit error rate (\S+)", output)[1]) < 1e-3


@pytest.mark.parametrize(
    "command",
    [
        ("usrp_eavesdropper", *RADIO_OPTIONS),
        ("soapy_eavesdropper", "--driver", "virtual", "--antenna", "TX/RX", *RADIO_OPTIONS[2:]),
    ],
)
def test_eavesdropper_classifies_off_centre_signal(usrp, command):
    write_received_samples(
        usrp, shift_frequency(generate_signal("BPSK", 1 << 19, sps=8, pulse="rrc"), 0.2)
    )
    status, output = usrp.run_command("example", *command, until=lambda text: "BPSK" in text)
    assert status == 0, output
    assert "BPSK" in output
    if command[0] == "soapy_eavesdropper":
        assert usrp.read_driver_report()["bandwidth"] == 2e6  # the whole sampled band


def test_air_listen_recovers_schedule(usrp):
    status, output = usrp.run_command(
        "air", "send", *RADIO_OPTIONS, "--seconds", 2.3, "--method", "feedforward"
    )
    assert status == 0, output
    assert usrp.read_driver_report()["gain"] == usrp.read_driver_report()["clipped"] == 0
    write_received_samples(usrp, read_transmitted_samples(usrp)[7777:])
    status, output = usrp.run_command("air", "listen", *RADIO_OPTIONS, "--seconds", 2.3, "--json")
    assert status == 0, output
    rows = json.loads(output[output.index("{") :])["waveforms"]
    assert len(rows) == 7
    assert rows["16QAM"]["on"]["accuracy"] < 0.3 < 0.7 < rows["16QAM"]["off"]["accuracy"]
    assert rows["16QAM"]["off"]["symbol_error_rate"] == 0
    assert rows["16QAM"]["on"]["symbol_error_rate"] < 1e-3
