"""Modulations, channels, filters, and measurement of bandwidth and power.

Samples are complex64. A stream has shape `(samples,)` and a batch of frames `(frames, samples)`.
Frequencies are in cycles per sample unless a name or docstring gives another unit.
"""

import numpy as np
import numpy.typing as npt

Samples = npt.NDArray[np.complex64]

FRAME_LEN = 1024
MAX_FRAME_LEN = 65536
PAPER_SAMP_RATE = 200e3
PAPER_BANDWIDTH = 135e3
