"""Running commands against the virtual USRP, in a network namespace that has only loopback.

UHD broadcasts whenever it opens a device, so nothing here may run outside one.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from fork_server import ForkServer

DEVICE_ARGS = "type=soapy,driver=virtual"


def find_namespace_command():
    """Return the command prefix that creates the namespace, or `None` if that is impossible."""
    for prefix in (["unshare", "-n"], ["unshare", "-rn"]):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return None


class VirtualUsrp:
    """Compiles driver.cc into `directory`, and runs commands that use it as their radio."""

    def __init__(self, directory, prefix):
        self.directory, self.sample_path = directory, directory / "air.cs16"
        source, driver = Path(__file__).with_name("driver.cc"), directory / "virtual.so"
        flags = ["-O2", "-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
        install_prefix = Path(sys.base_prefix)  # where GNU Radio's SoapySDR is installed
        flags += [f"-I{install_prefix / 'include'}", f"-L{install_prefix / 'lib'}"]
        subprocess.run(
            [os.environ.get("CXX", "g++"), *flags, source, "-lSoapySDR", "-o", driver], check=True
        )
        self._server = ForkServer(prefix)

    def close(self):
        self._server.close()

    def run_command(self, *args, until=None):
        """Run an advshield command, and return its exit status and output.

        If `until` is given, send SIGINT once `until(output)` is true.
        """
        env = {"SOAPY_SDR_PLUGIN_PATH": str(self.directory), "VIRTUAL_AIR": str(self.sample_path)}
        options = {"cwd": self.directory, "env": env, "merge_stderr": True}
        with self._server.start_python("-m", "gnuradio.advshield", *args, **options) as process:
            deadline = time.monotonic() + 120
            while until and process.poll() is None and not until(process.read_output()):
                assert time.monotonic() < deadline, process.read_output()
                time.sleep(0.1)
            if until:
                process.send_signal(signal.SIGINT)
            return process.wait(15 if until else 150), process.read_output()

    def count_transmitted_samples(self):
        """Return the number of samples transmitted so far."""
        return self.sample_path.stat().st_size // 4 if self.sample_path.exists() else 0

    def read_driver_report(self):
        """Return the driver's underflow and clipping counters, and its settings."""
        return json.loads(Path(f"{self.sample_path}.json").read_text())
