"""Check GNU Radio, the bindings, the Companion, radios, torch and the GPU, and name each fix."""

import argparse

from .options import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if it finds a fault."


def run_command(args: argparse.Namespace) -> Report:
    from ..diagnostics import compute, devices, radio

    findings = {}
    # Each of these checks requires the previous one to pass.
    for name, check in (
        ("interpreter", radio.check_interpreter),
        ("NumPy", radio.check_numpy),
        ("pybind11", radio.check_bindings),
        ("block path", radio.check_block_path),
    ):
        findings[name] = check()
        if findings[name].state != "ok":
            break
    if findings["interpreter"].state == "ok":
        findings |= {
            "USRP images": devices.check_usrp_images(),
            "USB rights": devices.check_usb_permissions(),
            "network": devices.check_network_buffers(),
            "SoapySDR": devices.check_soapy_drivers(),
        }
    findings |= {"packages": compute.check_packages(), "CUDA": compute.check_cuda()}
    return {
        "checks": {name: finding._asdict() for name, finding in findings.items()},
        "faults": sum(finding.state == "fault" for finding in findings.values()),
    }


def format_report(report: Report) -> str:
    lines = []
    for name, check in report["checks"].items():
        lines.append(f"{check['state']:7}{name:13}{check['text']}")
        if check["fix"]:
            lines.append(f"{'':20}fix: {check['fix']}")
    return "\n".join(lines)
