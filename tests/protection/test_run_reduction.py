"""Reductions over runs of steps."""

import numpy as np
import pytest
import torch
from gnuradio.advshield.protection.modems.masks import reduce_runs
from numpy.lib.stride_tricks import sliding_window_view


@pytest.mark.parametrize("run_len", [1, 2, 7, 25, 32, 40])
@pytest.mark.parametrize("axis", [0, 1])
def test_run_sums_match_sliding_windows(run_len, axis):
    values = np.random.default_rng(0).integers(100, size=(40, 45))
    sums = reduce_runs(torch.from_numpy(values), run_len, torch.add, axis)
    assert np.array_equal(sums, sliding_window_view(values, run_len, axis).sum(-1))
