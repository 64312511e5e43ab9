"""The `dc-pgd` Shield and the AMC Sink against their peers, in CPU time with one torch thread.

Unlike those of shield.py, these ratios hardly depend on the host's other load.
"""

from time import process_time

import numpy as np
import torch
from gnuradio import advshield
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from peers import SAMPLES, measure_attack_rate, measure_inference_rate
from timing import measure_flowgraph_rate, measure_median_rates, print_rate


def measure_shield_rate() -> float:
    block = advshield.shield(1e8, flush_ms=np.inf, method="dc-pgd", device="cpu")
    return measure_flowgraph_rate([block], SAMPLES, 1 << 17, clock=process_time)


def measure_sink_rate() -> float:
    block = advshield.amc_sink(device="cpu")
    return measure_flowgraph_rate([block], SAMPLES, 1 << 21, has_sink=True, clock=process_time)


def main() -> None:
    disable_gnuradio_log()
    torch.set_num_threads(1)
    for name, job, reference_job in (
        ("dc-pgd", measure_shield_rate, lambda: measure_attack_rate(64, process_time)),
        ("amc_sink", measure_sink_rate, lambda: measure_inference_rate(process_time)),
    ):
        rates = measure_median_rates({"block": job, "peer": reference_job}, 3)
        print_rate(f"{name}, peer", rates["peer"])
        print_rate(f"{name}, block", rates["block"], rates["peer"], "the peer")


if __name__ == "__main__":
    main()
