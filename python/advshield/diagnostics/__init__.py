"""Installation diagnostics. Imports run in subprocesses, because an ABI mismatch can crash."""
