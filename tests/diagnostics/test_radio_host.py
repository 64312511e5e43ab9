"""Tests of the radio diagnostics, on a fake host file system."""

import os

import pytest
from gnuradio.advshield.blocks.hardware import radio_host
from gnuradio.advshield.blocks.radio_errors import create_soapy_error, create_usrp_error
from gnuradio.advshield.diagnostics import devices

NOT_FOUND = RuntimeError("LookupError: KeyError: No devices found for ----->\nEmpty Device Address")


@pytest.fixture
def write_host_file(tmp_path, monkeypatch):
    """A function that writes a file into an otherwise empty fake host."""
    for name in ("USB_SYSFS_DIRECTORY", "USB_NODE_DIRECTORY", "NETWORK_SYSCTL_DIRECTORY"):
        monkeypatch.setattr(radio_host, name, tmp_path / name)
    monkeypatch.setattr(radio_host, "INSTALL_PREFIXES", [tmp_path])
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("SOAPY_SDR_PLUGIN_PATH", "UHD_IMAGES_DIR"):
        monkeypatch.delenv(name, raising=False)

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
        (tmp_path / name).chmod(0o755)

    return write


def add_usb_device(write_host_file, vendor, product):
    for name, text in {"idVendor": vendor, "idProduct": product, "busnum": 2, "devnum": 13}.items():
        write_host_file(f"USB_SYSFS_DIRECTORY/2-1/{name}", text)


def test_usrp_check_requires_uhd_tools_then_images(write_host_file, tmp_path):
    assert "apt install uhd-host" in devices.check_usrp_images().fix
    write_host_file("uhd_config_info", f"#!/bin/sh\necho 'Images directory: {tmp_path}/images'")
    assert devices.check_usrp_images().fix == "run `sudo uhd_images_downloader`"
    assert "uhd_images_downloader" in str(create_usrp_error(NOT_FOUND))
    no_image = RuntimeError("IOError: Could not find path for image: usrp_b210_fpga.bin")
    assert "--device-args" not in str(create_usrp_error(no_image))
    write_host_file("images/usrp_b200_fw.hex")
    assert devices.check_usrp_images().state == "ok"
    assert str(create_usrp_error(NOT_FOUND)).endswith("--device-args")


@pytest.mark.parametrize(
    ("usb_id", "fix"), [(("2500", "0020"), "uhd-host`, and plug"), (("0bda", "2838"), "plugdev")]
)
def test_inaccessible_usb_radio_is_fault(write_host_file, monkeypatch, usb_id, fix):
    add_usb_device(write_host_file, "0bda", "8153")  # a network adapter
    assert devices.check_usb_permissions().state == "ok"
    add_usb_device(write_host_file, *usb_id)
    assert "container" in devices.check_usb_permissions().fix
    write_host_file("USB_NODE_DIRECTORY/002/013")
    assert devices.check_usb_permissions().state == "ok"
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may open any file
    assert devices.check_usb_permissions().state == "fault"
    assert fix in devices.check_usb_permissions().fix
    assert fix in str(create_usrp_error(NOT_FOUND))
    assert fix in str(create_soapy_error(NOT_FOUND, "airspy"))


def test_socket_buffer_fix_lists_only_small_limits(write_host_file):
    assert devices.check_network_buffers().state == "ok"
    write_host_file("NETWORK_SYSCTL_DIRECTORY/rmem_max", 212992)
    write_host_file("NETWORK_SYSCTL_DIRECTORY/wmem_max", 62500000)
    assert devices.check_network_buffers().fix == "run `sudo sysctl -w net.core.rmem_max=50000000`"


@pytest.mark.parametrize("wmem_max", [1_048_576, 2_500_000])
def test_send_buffer_below_uhd_request_is_reported(write_host_file, wmem_max):
    write_host_file("NETWORK_SYSCTL_DIRECTORY/wmem_max", wmem_max)
    assert devices.check_network_buffers().fix == "run `sudo sysctl -w net.core.wmem_max=25000000`"


def test_missing_soapy_driver_names_its_package(write_host_file):
    no_match = RuntimeError("SoapySDR::Device::make() no match")
    assert "apt install soapysdr-module-rtlsdr" in str(create_soapy_error(no_match, "rtlsdr"))
    write_host_file("lib/x86_64-linux-gnu/SoapySDR/modules0.8/librtlsdrSupport.so")
    write_host_file("lib/SoapySDR/modules0.8/libHackRFSupport.so")
    assert "check its cable" in str(create_soapy_error(no_match, "rtlsdr"))
    assert devices.check_soapy_drivers().text == "no driver is installed for plutosdr"
    write_host_file("conda-meta/history")
    assert "conda-forge soapysdr-module-plutosdr" in devices.check_soapy_drivers().fix
