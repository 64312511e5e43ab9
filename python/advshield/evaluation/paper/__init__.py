"""The study that reproduces the paper's experiments."""
