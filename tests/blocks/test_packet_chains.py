import numpy as np
import pytest
from gnuradio import advshield
from gnuradio.advshield.blocks.links.packet_link import PACKET_LENGTH_KEY, PacketLink
from gnuradio.advshield.protection.error_rate import ERROR_RATE
from packet_chains import CHAINS, count_valid_packets, transmit_packets
from reference_signals import compute_psr_db
from scipy import stats


@pytest.mark.parametrize("name", CHAINS)
def test_isolated_shielded_packets_pass_stock_crc(name):
    chain = CHAINS[name]()
    receiver = PacketLink().receiver_settings if name == "packet_tx" else {}
    shield = advshield.shield(length_tag_key=PACKET_LENGTH_KEY, **receiver)
    clean, sent = transmit_packets(chain, shield, 12)
    assert compute_psr_db(np.concatenate(clean), np.concatenate(sent)) > -16  # implies detection
    assert count_valid_packets(chain, sent, 30) == 12
    assert count_valid_packets(chain, sent, 0) < 6


def test_clean_packet_link_is_near_qpsk_theory():
    link = PacketLink(byte_count=6000)
    ideal_snr_db = 10 * np.log10(stats.norm.isf(ERROR_RATE / 2) ** 2 / link.sps)
    assert link.simulate_error_rate(link.clean, 35) == 0
    assert link.find_required_snr_db(link.clean) == pytest.approx(ideal_snr_db, abs=0.7)
