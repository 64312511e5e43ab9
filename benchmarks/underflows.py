"""Count underflows in one minute of examples/usrp_tx.grc on the virtual USRP. It needs 2.4 GB.

Arguments replace the default sample rates.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from virtual_usrp import DEVICE_ARGS, VirtualUsrp, find_namespace_command


def report_underflows(samp_rate: float, method: str, command_prefix: list[str]) -> None:
    """Transmit for one minute at `samp_rate`, and print the underflow count."""
    # Use a RAM disk, because a disk stall in the virtual USRP would count as an underflow.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as directory,
        closing(VirtualUsrp(Path(directory), command_prefix)) as usrp,
    ):
        options = (
            "--device-args",
            DEVICE_ARGS,
            "--freq",
            915e6,
            "--samp-rate",
            samp_rate,
            "--method",
            method,
        )
        _, output = usrp.run_command(
            "example",
            "usrp_tx",
            *options,
            until=lambda _: usrp.count_transmitted_samples() > 60 * samp_rate,
        )
        resolved_method = output.partition("shield :info: ")[2].split()[0]
        underflow_count = usrp.read_driver_report()["underflows"]
        print(f"{samp_rate:,.0f} S/s, {method} ({resolved_method}): {underflow_count} underflows")


if __name__ == "__main__":
    if (prefix := find_namespace_command()) is None:
        sys.exit("UHD broadcasts, and no network namespace can be made here")
    for rate in map(float, sys.argv[1:] or (200e3, 5e6, 10e6)):
        report_underflows(rate, "auto", prefix)
