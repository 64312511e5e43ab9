"""Checks of the host's prerequisites for radios. None opens a device or sends a packet."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

USB_SYSFS_DIRECTORY, USB_NODE_DIRECTORY = Path("/sys/bus/usb/devices"), Path("/dev/bus/usb")
NETWORK_SYSCTL_DIRECTORY = Path("/proc/sys/net/core")
INSTALL_PREFIXES = (Path(sys.base_prefix), Path("/usr/local"))


class HostProblem(NamedTuple):
    """A missing prerequisite's cause and fix, which format as one sentence."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


class _UsbRadio(NamedTuple):
    name: str
    ids: tuple[str, ...]  # prefixes of the USB ID vendor:product
    udev_package: str
    group: str = ""  # the device's group under Debian's udev rules; empty if world-accessible


_USB_RADIOS = (
    _UsbRadio("USRP", ("2500:", "3923:7813", "3923:7814", "fffe:0002"), "uhd-host"),
    _UsbRadio("RTL-SDR", ("0bda:2832", "0bda:2838"), "librtlsdr0", "plugdev"),
    _UsbRadio("HackRF", ("1d50:6089", "1d50:604b"), "libhackrf0", "plugdev"),
    _UsbRadio("Pluto", ("0456:b673",), "libiio0", "plugdev"),
)
# The value of `--driver`: the file name of its module, and how to install it.
SOAPY_DRIVERS = {
    "rtlsdr": ("librtlsdrSupport.so", "run `sudo apt install soapysdr-module-rtlsdr`"),
    "hackrf": ("libHackRFSupport.so", "run `sudo apt install soapysdr-module-hackrf`"),
    "plutosdr": ("libPlutoSDRSupport.so", "build SoapyPlutoSDR, which Debian 12 does not have"),
}
# In bytes; the most that UHD requests. An N210 needs this `rmem_max`. The `wmem_max` is 20 ms of
# an X300's 10 GbE link; on 1 GbE, UHD requests 2,500,000.
_SOCKET_BUFFERS = {"rmem_max": 50_000_000, "wmem_max": 25_000_000}


def _is_conda_environment() -> bool:
    return (INSTALL_PREFIXES[0] / "conda-meta").is_dir()


def _read_kernel_entry(path: Path) -> str:
    """Return the text of a sysfs or procfs entry, or "" if it cannot be read."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def check_usb_permissions() -> HostProblem | None:
    """Return a problem if the user cannot open the device node of a connected USB radio."""
    for device in sorted(USB_SYSFS_DIRECTORY.glob("*")):
        usb_id = (
            f"{_read_kernel_entry(device / 'idVendor')}:{_read_kernel_entry(device / 'idProduct')}"
        )
        radio = next((radio for radio in _USB_RADIOS if usb_id.startswith(radio.ids)), None)
        if radio is None:
            continue
        node = USB_NODE_DIRECTORY.joinpath(
            *(_read_kernel_entry(device / part).zfill(3) for part in ("busnum", "devnum"))
        )
        if not node.exists():
            return HostProblem(
                f"the {radio.name} is plugged in, but {node} is missing",
                f"in a container, pass {USB_NODE_DIRECTORY} through",
            )
        if not os.access(node, os.R_OK | os.W_OK):
            group_command = f" and `sudo usermod -aG {radio.group} $USER`, log in again" * bool(
                radio.group
            )
            return HostProblem(
                f"you have no permission to open the {radio.name} at {node}",
                f"run `sudo apt install {radio.udev_package}`{group_command}, and plug it in again",
            )
    return None


def check_usrp_images() -> HostProblem | None:
    """Return a problem if the firmware and FPGA images that a USB USRP loads are missing."""
    download_command = (
        "uhd_images_downloader" if _is_conda_environment() else "sudo uhd_images_downloader"
    )
    if (executable := shutil.which("uhd_config_info")) is None:
        install_command = (
            "conda install -c conda-forge uhd"
            if _is_conda_environment()
            else "sudo apt install uhd-host"
        )
        return HostProblem(
            "UHD's tools are missing, and a B200 or B210 needs the images that they fetch",
            f"run `{install_command}`, then `{download_command}`",
        )
    config_output = subprocess.run(
        [executable, "--images-dir"], capture_output=True, text=True
    ).stdout
    image_directory = config_output.partition("Images directory:")[2].strip()
    if image_directory and Path(image_directory, "usrp_b200_fw.hex").exists():
        return None
    if os.environ.get("UHD_IMAGES_DIR"):  # sudo would unset it and write elsewhere
        download_command = "uhd_images_downloader"
    return HostProblem("UHD has no firmware images for a B200 or B210", f"run `{download_command}`")


def check_network_buffers() -> HostProblem | None:
    """Return a problem if the socket buffer limits would make an Ethernet USRP drop samples."""
    sysctl_settings = [
        f"net.core.{name}={min_bytes}"
        for name, min_bytes in _SOCKET_BUFFERS.items()
        if int(_read_kernel_entry(NETWORK_SYSCTL_DIRECTORY / name) or min_bytes) < min_bytes
    ]
    if not sysctl_settings:
        return None
    return HostProblem(
        "the socket buffers are too small for a USRP on Ethernet",
        f"run `sudo sysctl -w {' '.join(sysctl_settings)}`",
    )


def check_soapy_driver(driver: str) -> HostProblem | None:
    """Return a problem if `driver` is in `SOAPY_DRIVERS` and its module is not installed."""
    if driver not in SOAPY_DRIVERS:
        return None
    module, fix = SOAPY_DRIVERS[driver]
    module_directories = [
        *map(Path, filter(None, os.environ.get("SOAPY_SDR_PLUGIN_PATH", "").split(os.pathsep))),
        *(
            directory
            for prefix in INSTALL_PREFIXES
            for library_pattern in ("lib*", "lib/*-linux-*")
            for directory in prefix.glob(f"{library_pattern}/SoapySDR/modules*")
        ),
    ]
    if any((directory / module).exists() for directory in module_directories):
        return None
    if _is_conda_environment():
        fix = f"run `conda install -c conda-forge soapysdr-module-{driver}`"
    return HostProblem(f"SoapySDR has no {driver} driver", fix)
