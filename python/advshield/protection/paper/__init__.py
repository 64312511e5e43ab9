"""The paper's methods, which perturb aligned frames, and their program."""
