"""Packet error rate over SNR in GNU Radio's own chains, with the Shield off and on."""

import sys
from pathlib import Path

import numpy as np
from gnuradio import advshield
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.blocks.links.packet_link import PACKET_LENGTH_KEY
from gnuradio.advshield.evaluation.markdown import format_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from packet_chains import CHAINS, count_valid_packets, transmit_packets

PACKET_COUNT, SNRS_DB = 100, (30, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4)


def interpolate_half_loss_snr_db(error_rates: list[float]) -> float:
    """Return the SNR at which the packet error rate is 50%."""
    return float(
        np.interp(
            0.5, np.maximum.accumulate(error_rates) + 1e-6 * np.arange(len(error_rates)), SNRS_DB
        )
    )


def main() -> None:
    disable_gnuradio_log()
    body = []
    for name, chain_class in CHAINS.items():
        chain, shield = chain_class(), advshield.shield(1e3, length_tag_key=PACKET_LENGTH_KEY)
        off, on = (
            [1 - count_valid_packets(chain, bursts, snr_db) / PACKET_COUNT for snr_db in SNRS_DB]
            for bursts in transmit_packets(chain, shield, PACKET_COUNT)
        )
        loss_text = f"{interpolate_half_loss_snr_db(on) - interpolate_half_loss_snr_db(off):.1f}"
        for state, error_rates, last_cell in (
            ("off", off, ""),
            (shield.engine.method, on, loss_text),
        ):
            body.append([name, state, *(f"{100 * rate:.0f}" for rate in error_rates), last_cell])
    print(
        format_table(["chain", "Shield", *(f"{snr_db} dB" for snr_db in SNRS_DB), "dB lost"], body)
    )


if __name__ == "__main__":
    main()
