"""The Shield blocks' stream core, batching, run-time control, status and log."""
