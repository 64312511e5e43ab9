"""The engine's speed on the wideband standards with their presets, by one thread's CPU time."""

import warnings

import numpy as np

from gnuradio import advshield  # isort: skip  sets OpenMP's options before torch loads

import torch
from bursts import measure_engine_rate
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.blocks.links.cellular_links import LteLink, NrLink
from gnuradio.advshield.blocks.links.dvb_s2_link import DvbS2Link
from gnuradio.advshield.blocks.links.dvbt_link import DvbtLink
from timing import print_rate

MIN_SAMPLE_COUNT, PEAK = 1 << 20, 0.5
LINKS = {
    "lte": LteLink(),
    "nr": NrLink(1024, 51, 10),
    "dvb-t": DvbtLink(),
    "dvb-s2": DvbS2Link(modcods=("QPSK 1/2",) * 100),
}


def main() -> None:
    disable_gnuradio_log()
    warnings.simplefilter("ignore", UserWarning)
    torch.set_num_threads(1)
    for preset, link in LINKS.items():
        samples = np.tile(link.clean, -(-MIN_SAMPLE_COUNT // len(link.clean)))
        engine = advshield.Engine(advshield.Settings(method="feedforward", profile=preset))
        rate, ratio = measure_engine_rate(engine, samples * (PEAK / np.abs(samples).max()))
        print_rate(preset, rate, note=f"{ratio:.1%} of the round trip")


if __name__ == "__main__":
    main()
