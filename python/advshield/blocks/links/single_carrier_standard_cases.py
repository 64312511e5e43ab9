"""The links of the single-carrier standards, each with its preset."""

from ...evaluation.land_mobile_links import FramedFskLink, TetraLink
from ...evaluation.receiver import SimulatedLink
from ...evaluation.receiver_study import ReceiverCase
from .dvb_s2_link import DvbS2Link
from .msk_packet_links import BleLink, Ieee802154Link

_DVB_S2_FRAME_COUNTS = {"QPSK 1/2": 7, "8PSK 3/5": 10, "16APSK 3/4": 14, "32APSK 4/5": 17}


def list_single_carrier_standard_cases() -> list[ReceiverCase]:
    """Return all cases. Their links generate no samples until they are used."""
    cases: list[tuple[str, str, str, SimulatedLink]] = [
        ("dvb-s2", "DVB-S2, pilot-aided", modcod.split()[0], DvbS2Link(modcods=(modcod,) * count))
        for modcod, count in _DVB_S2_FRAME_COUNTS.items()
    ]
    cases += [
        ("tetra", "TETRA, differential detector", "PI/4-DQPSK", TetraLink()),
        ("ble", "Bluetooth LE, gmsk_demod", "GMSK", BleLink()),
        ("802.15.4", "802.15.4, gmsk_demod and despreading", "2FSK", Ieee802154Link()),
        ("dmr", "DMR, discriminator", "4FSK", FramedFskLink(standard="DMR")),
        ("p25", "P25, discriminator", "4FSK", FramedFskLink(standard="P25", cutoff_hz=4000)),
    ]
    return [
        ReceiverCase(receiver, name, link, {"profile": preset})
        for preset, receiver, name, link in cases
    ]
