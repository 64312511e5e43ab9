"""The links of the OFDM standards, each with its preset."""

from ...evaluation.receiver_study import ReceiverCase
from .cellular_links import LteLink, NrLink
from .dvbt_link import DvbtLink
from .wifi_link import WifiLink


def list_ofdm_standard_cases() -> list[ReceiverCase]:
    """Return all cases. Their links generate no samples until they are used."""
    links = (
        ("802.11a", "802.11a, 6 Mb/s, BPSK", WifiLink((6,), 100)),
        ("802.11a", "802.11a, 12 Mb/s, QPSK", WifiLink((12,))),
        ("802.11a", "802.11a, 24 Mb/s, 16QAM", WifiLink((24,), 400)),
        ("lte", "LTE, 5 MHz, QPSK", LteLink()),
        ("lte", "LTE, 5 MHz, 16QAM", LteLink(order=16)),
        ("nr", "5G NR, 20 MHz, QPSK", NrLink(1024, 51, 10)),
        ("nr", "5G NR, 20 MHz, 16QAM", NrLink(1024, 51, 10, order=16)),
        ("dvb-t", "gr-dtv DVB-T, 2K, QPSK", DvbtLink()),
    )
    return [ReceiverCase(name, "OFDM", link, {"profile": preset}) for preset, name, link in links]
