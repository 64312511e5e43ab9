"""Checks of the host configuration that radios need. No check opens a device."""

from ..blocks.hardware import radio_host
from .findings import Finding


def check_usrp_images() -> Finding:
    """Check that UHD has the firmware images for a USB USRP."""
    if problem := radio_host.check_usrp_images():
        return Finding("note", *problem)
    return Finding("ok", "UHD has its firmware images")


def check_usb_permissions() -> Finding:
    """Check that this user has permission to open each connected USB radio."""
    if problem := radio_host.check_usb_permissions():
        return Finding("fault", *problem)
    return Finding("ok", "no USB radio denies this user access")


def check_network_buffers() -> Finding:
    """Check that the socket buffer limits meet UHD's requirement for an Ethernet USRP."""
    if problem := radio_host.check_network_buffers():
        return Finding("note", *problem)
    return Finding("ok", "the socket buffers are large enough for an Ethernet USRP")


def check_soapy_drivers() -> Finding:
    """Check that a SoapySDR driver is installed for each radio of `soapy_eavesdropper`."""
    drivers = radio_host.SOAPY_DRIVERS
    problems = {
        name: problem for name in drivers if (problem := radio_host.check_soapy_driver(name))
    }
    if not problems:
        return Finding("ok", f"drivers are installed for {', '.join(drivers)}")
    return Finding(
        "note",
        f"no driver is installed for {', '.join(problems)}",
        "; ".join(f"for {name}, {problem.fix}" for name, problem in problems.items()),
    )
