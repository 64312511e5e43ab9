"""Running Python programs in forks of a process that has already imported torch and SciPy.

A new interpreter needs several seconds for those imports. The server imports no GNU Radio block, so
each program loads GNU Radio, Qt and UHD itself, under its own environment variables.
"""

import gc
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path


class ForkedProcess:
    """A running program, with the `poll`, `wait` and `send_signal` of `subprocess.Popen`."""

    def __init__(self, replies, output_directory):
        self._replies, self._output_directory = replies, output_directory
        self.pid, self.returncode = int(replies.readline()), None

    def poll(self, timeout_seconds=0):
        if self.returncode is None and select.select([self._replies], [], [], timeout_seconds)[0]:
            self.returncode = int(self._replies.readline())
        return self.returncode

    def wait(self, timeout_seconds=None):
        assert self.poll(timeout_seconds) is not None, self.read_output("stderr")
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def read_output(self, stream_name="stdout"):
        """Return the text that the program has written to `stdout` or `stderr` so far."""
        return (self._output_directory / stream_name).read_text()


class ForkServer:
    """Runs one program at a time. The programs inherit the namespaces of `command_prefix`."""

    def __init__(self, command_prefix=()):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._server = subprocess.Popen([*command_prefix, sys.executable, "-u", __file__], **pipes)

    def close(self):
        self._server.communicate()

    @contextmanager
    def start_python(self, *args, cwd=None, env=None, merge_stderr=False):
        """Start `python SCRIPT ARGS` or `python -m MODULE ARGS`, and kill it after the context.

        `env` is added to `os.environ`. Variables that Python reads at start-up have no effect.
        """
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, name) for name in ("stdout", "stderr")]
            for path in paths:
                path.touch()
            request = {
                "args": list(map(str, args)),
                "cwd": str(cwd or Path.cwd()),
                "env": os.environ | (env or {}),
                "output_paths": [str(paths[0]), str(paths[0 if merge_stderr else 1])],
            }
            self._server.stdin.write(f"{json.dumps(request)}\n".encode())
            process = ForkedProcess(self._server.stdout, Path(directory))
            try:
                yield process
            finally:
                process.send_signal(signal.SIGKILL)
                process.wait()

    def run_python(self, *args, **options):
        """Run a program that must succeed, and return its standard output."""
        with self.start_python(*args, **options) as process:
            assert process.wait() == 0, process.read_output("stderr")
            return process.read_output()


def serve_requests():
    """Fork for each request on stdin, and print the child's process ID and then its exit status.

    It returns only in a child, with that child's request.
    """
    import gnuradio.advshield.api  # noqa: F401

    gc.freeze()  # a collection would copy the pages of all imported objects
    while line := sys.stdin.readline():
        if not (pid := os.fork()):
            return json.loads(line)
        print(pid)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def run_program(args, cwd, env, output_paths):
    """Run `args` as this process's main program. Its stdin stays open and empty."""
    os.dup2(os.pipe()[0], 0)
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    for signal_number in (signal.SIGHUP, signal.SIGTERM):  # nohup would pass on SIG_IGN
        signal.signal(signal_number, signal.SIG_DFL)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if args[0] == "-m":
        sys.argv, sys.path[0] = args[1:], cwd
        runpy.run_module(args[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = args, str(Path(args[0]).absolute().parent)
        runpy.run_path(args[0], run_name="__main__")


if __name__ == "__main__":
    run_program(**serve_requests())
