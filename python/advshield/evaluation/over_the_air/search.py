"""Detection of the over-the-air test's slots in a recording."""

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
from scipy import signal

from ...files.recording import Recording
from ...signals import Samples
from .schedule import (
    PAYLOAD_LEN,
    SLOTS,
    SPS,
    WORD_LEN,
    Slot,
    get_id_word,
    get_payload,
    get_preamble,
)

_SLOT_LEN = 2 * WORD_LEN + PAYLOAD_LEN
_SEARCH_LEN = 1 << 20
_CANDIDATE_CORRELATION = 0.25  # low, as differential detection doubles the noise
_MIN_CORRELATION = 0.4  # confirms a candidate; far above that of noise or other data


def correct_cfo(received: Samples, reference: Samples) -> tuple[Samples, float]:
    """Estimate the carrier frequency offset of the start of `received` against `reference`.

    Return the corrected samples and their normalised correlation with `reference`, from 0 to 1.
    """
    head = received[: len(reference)]
    spectrum = np.abs(np.fft.fft(head * reference.conj(), 32 * len(reference)))
    cfo = np.fft.fftfreq(len(spectrum))[spectrum.argmax()]
    correlation = spectrum.max() / (np.linalg.norm(head) * np.linalg.norm(reference) or 1)
    derotation = np.exp(-2j * np.pi * cfo * np.arange(len(received)))
    return (received * derotation).astype(np.complex64), float(correlation)


def _compute_differential_products(samples: Samples) -> npt.NDArray[np.complex128]:
    """Return the products at a lag of one symbol. A frequency offset only rotates them."""
    return samples[SPS:].astype(complex) * samples[:-SPS].conj()


def _find_preamble_candidates(samples: Samples) -> list[int]:
    """Return the sample indices at which the differential correlation with the preamble peaks."""
    products, template = (
        _compute_differential_products(samples),
        _compute_differential_products(get_preamble()),
    )
    magnitude = np.abs(signal.correlate(products, template - template.mean(), "valid"))
    window_energy = signal.oaconvolve(np.abs(products) ** 2, np.ones(len(template)), "valid")
    correlation = (
        magnitude
        / np.sqrt(np.maximum(window_energy, 1e-9 * window_energy.max() + 1e-300))
        / np.linalg.norm(template)
    )
    return signal.find_peaks(correlation, _CANDIDATE_CORRELATION, distance=_SLOT_LEN)[0].tolist()


def _is_end_aligned(slot: Slot, received: Samples) -> bool:
    """Return whether the payload ends where expected, so that no samples were dropped.

    An overflow within a slot would otherwise be counted as symbol errors caused by the Shield.
    """
    if slot.modulation is None:
        return True
    return (
        correct_cfo(received[-WORD_LEN:], get_payload(slot.modulation)[-WORD_LEN:])[1]
        > _MIN_CORRELATION
    )


def find_slots(recording: Recording) -> Iterator[tuple[Slot, Samples]]:
    """Yield each complete slot with its payload, after coarse frequency correction."""
    length = recording.header.length
    for chunk_start in range(0, length - _SLOT_LEN + 1, _SEARCH_LEN):
        samples = recording.read(chunk_start, chunk_start + _SEARCH_LEN + _SLOT_LEN)
        samples = samples - samples.mean()  # remove the receiver's DC offset
        for start in _find_preamble_candidates(samples):
            if start >= _SEARCH_LEN or start + _SLOT_LEN > len(samples):
                continue
            corrected, correlation = correct_cfo(samples[start : start + _SLOT_LEN], get_preamble())
            id_word = corrected[WORD_LEN : 2 * WORD_LEN]
            slot = max(SLOTS, key=lambda candidate: abs(np.vdot(get_id_word(candidate), id_word)))
            if correlation > _MIN_CORRELATION and _is_end_aligned(slot, corrected):
                yield slot, corrected[2 * WORD_LEN :]
