"""The links of the receiver study, each with the settings that state its receiver."""

from collections.abc import Iterator

from ...evaluation.receiver_study import ReceiverCase
from ...evaluation.reference_links import CoherentMskLink, DifferentialLink, LandMobileLink
from ...protection.settings import DEFAULT_LOOP_BW
from .packet_link import PacketLink
from .receiver_links import CodedLink, EqualiserLink, GenericDemodLink, GmskLink
from .stock_links import GfskLink, LinearLink, OfdmLink

_BITS_PER_SYMBOL = {"BPSK": 1, "QPSK": 2, "8PSK": 3, "16QAM": 4}
_SYMBOL_COUNT = 32000
_COHERENT, _NONCOHERENT = {"detector": "coherent"}, {"detector": "noncoherent"}


def _count_bytes(name: str) -> int:
    return _SYMBOL_COUNT * _BITS_PER_SYMBOL.get(name, 1) // 8


def _iterate_linear_cases() -> Iterator[ReceiverCase]:
    for name, sps in (("BPSK", 2), ("BPSK", 4), ("BPSK", 8), ("QPSK", 2), ("QPSK", 4)):
        link = GenericDemodLink(name, sps, _count_bytes(name))
        yield ReceiverCase("generic_demod", name, link, _COHERENT)
    for name, algorithm, step_size in (
        ("BPSK", "cma", 3e-3),
        ("QPSK", "cma", 1e-4),
        ("QPSK", "cma", 3e-3),
        ("QPSK", "lms", 3e-3),
        ("8PSK", "cma", 3e-3),
    ):
        tutorial_link = EqualiserLink(name, 4, _count_bytes(name), None, 0, algorithm, step_size)
        receiver = f"PSK tutorial, {algorithm.upper()} at {step_size:g}"
        yield ReceiverCase(receiver, name, tutorial_link, _COHERENT)
    for name, sps, loop_bw in (
        ("BPSK", 4, DEFAULT_LOOP_BW),
        ("BPSK", 4, 0.01),
        ("QPSK", 2, DEFAULT_LOOP_BW),
        ("QPSK", 2, 0.03),
        ("QPSK", 4, 0.01),
        ("8PSK", 4, 0.03),
        ("16QAM", 3, 0.005),
        ("16QAM", 4, 0.01),
    ):
        stock_link = LinearLink(name, sps, _count_bytes(name), loop_bw)
        receiver = f"symbol_sync, carrier loop at {loop_bw:.2g}"
        yield ReceiverCase(receiver, name, stock_link, stock_link.receiver_settings)
    packet_link = PacketLink()
    yield ReceiverCase("packet_rx", packet_link.name, packet_link, packet_link.receiver_settings)
    for name, order, rotation, sps in (
        ("BPSK", 2, 0, 4),
        ("QPSK", 4, 0, 2),
        ("PI/4-DQPSK", 4, 1 / 8, 4),
        ("8PSK", 8, 0, 4),
    ):
        differential = DifferentialLink(sps=sps, order=order, rotation=rotation)
        yield ReceiverCase("differential detector", name, differential, _NONCOHERENT)
    for code, receiver in (("viterbi", "soft Viterbi"), ("ldpc", "LDPC")):
        receiver_settings = _COHERENT | {"code_rate": 0.5, "loop_bw": 0.001}
        yield ReceiverCase(f"{receiver}, rate 1/2", "QPSK", CodedLink(code=code), receiver_settings)


def _iterate_fsk_cases() -> Iterator[ReceiverCase]:
    for sps in (2, 4, 8):
        link = GfskLink("GFSK", sps, _count_bytes("GFSK"))
        yield ReceiverCase("gfsk_demod", "GFSK", link, _NONCOHERENT)
    for sps in (3, 4):
        gmsk = GmskLink("GMSK", sps, _count_bytes("GMSK"))
        yield ReceiverCase("gmsk_demod", "GMSK", gmsk, _NONCOHERENT)
    for standard, cutoff_hz in (("DMR", 3500), ("DMR", 4500), ("DMR", 6250), ("P25", 4000)):
        radio_link = LandMobileLink(standard=standard, cutoff_hz=cutoff_hz)
        yield ReceiverCase(
            f"{standard} discriminator, {cutoff_hz} Hz", "4FSK", radio_link, _NONCOHERENT
        )
    for sps, bt in ((4, 0.3), (8, 0.5)):
        msk = CoherentMskLink(sps=sps, bt=bt)
        yield ReceiverCase(f"coherent MSK, BT {bt:g}", "GMSK", msk, _COHERENT)


def list_receiver_cases() -> list[ReceiverCase]:
    """Return all cases. Their links generate no samples until they are used."""
    ofdm = [
        ReceiverCase(f"ofdm_rx, {name} carriers", "OFDM", OfdmLink("OFDM", 1, 9600, bits=bits), {})
        for bits, name in enumerate(("BPSK", "QPSK"), 1)
    ]
    return [*_iterate_linear_cases(), *_iterate_fsk_cases(), *ofdm]
