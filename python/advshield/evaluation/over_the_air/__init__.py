"""The over-the-air test: its transmit schedule, and the scoring of a recording of it."""
