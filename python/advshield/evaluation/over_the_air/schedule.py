"""The over-the-air test's transmit schedule: numbered slots, in pairs with the Shield off and on.

A slot is a gap, a common preamble, an ID word that encodes the slot's index, and a payload.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...protection.engine import Engine
from ...protection.settings import Settings
from ...signals import FRAME_LEN, Samples
from ...signals.modulations import Modulator, Waveform
from ...signals.power import compute_total_energy
from ..transmissions import AMPLITUDE

SPS = 4
GAP_LEN, WORD_LEN, PAYLOAD_LEN = 512, 2048, 24 * FRAME_LEN
MODULATIONS = ("QPSK", "8PSK", "16QAM", "32QAM", "4PAM", "4FSK", "GMSK")


@dataclass(frozen=True)
class Slot:
    """One slot of the schedule. `modulation` is `None` for the user's waveform."""

    index: int
    modulation: str | None
    is_shielded: bool


SLOTS = [
    Slot(2 * pair + state, name, bool(state))
    for pair, name in enumerate((*MODULATIONS, None))
    for state in (0, 1)
]


@cache
def _generate_burst(modulation: str, seed: int, length: int) -> Samples:
    return Modulator(Waveform(modulation, SPS, "rrc"), seed).take(length)[0] * np.float32(AMPLITUDE)


def get_preamble() -> Samples:
    """Return the QPSK preamble that starts every slot."""
    return _generate_burst("QPSK", 1000, WORD_LEN)


def get_id_word(slot: Slot) -> Samples:
    """Return the QPSK word that identifies `slot`."""
    return _generate_burst("QPSK", 2000 + slot.index, WORD_LEN)


def get_payload(modulation: str) -> Samples:
    """Return the clean payload of `modulation`, which the receiver knows."""
    return _generate_burst(modulation, 3000, PAYLOAD_LEN)


def _iterate_payloads(user_samples: Samples | None) -> Iterator[tuple[str | None, Samples]]:
    """Yield `(modulation, clean payload)`: the built-in ones, or up to 8 from `user_samples`."""
    if user_samples is None:
        yield from ((name, get_payload(name)) for name in MODULATIONS)
        return
    payload_count = min(-(-len(user_samples) // PAYLOAD_LEN), 8)
    gain = min(
        AMPLITUDE * np.sqrt(len(user_samples) / compute_total_energy(user_samples)),
        0.8 / np.abs(user_samples).max(),
    )
    yield from (
        (None, payload)
        for payload in np.resize(user_samples * np.float32(gain), (payload_count, PAYLOAD_LEN))
    )


def build_schedule(settings: Settings, user_samples: Samples | None = None) -> Samples:
    """Return one period of the schedule. Clean and shielded payloads have equal power."""
    parts = []
    for name, clean in _iterate_payloads(user_samples):
        shielded = Engine(settings).shield(clean)
        shielded *= np.float32(
            np.sqrt(compute_total_energy(clean) / compute_total_energy(shielded))
        )
        for slot in (slot for slot in SLOTS if slot.modulation == name):
            payload = shielded if slot.is_shielded else clean
            parts += [np.zeros(GAP_LEN, np.complex64), get_preamble(), get_id_word(slot), payload]
    return np.concatenate(parts)
