"""Known symbol sequences that may occur anywhere in a burst, such as headers and pilot blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import InputError
from ..constellation import Array
from ..profile import make_list_parser

PHASE_COUNT = 8  # a digit of a linear profile's word is a phase, in steps of 45°
_MIN_WORD_LEN, _MAX_WORD_LEN = 11, 1024  # random data would often contain a shorter word
_MAX_WORD_COUNT = 1024
_RADIX = 33  # more than any digit; keys wrap around at 64 bits


def _parse_sync_word(name: str, value: Any) -> str:
    if (
        not isinstance(value, str)
        or not _MIN_WORD_LEN <= len(value) <= _MAX_WORD_LEN
        or set(value) - set("01234567")
    ):
        raise InputError(
            f"{name} must be a string of {_MIN_WORD_LEN} to {_MAX_WORD_LEN} digits from 0 to 7, "
            f"not {value!r:.40}"
        )
    return value


parse_sync_words = make_list_parser(_parse_sync_word, 0, _MAX_WORD_COUNT)


def to_digits(word: str) -> Array:
    """Return the digits of `word` as integers."""
    return np.array(list(map(int, word)))


class SyncWordDetector(nn.Module):
    """Finds the n-grams of `words`, so a word is also found where a window holds only part of it.

    An n-gram has `max_ngram_len` digits, or as many as the shortest word.
    """

    keys: Tensor  # of all n-grams, sorted

    def __init__(self, words: Sequence[Array], max_ngram_len: int, device: torch.device) -> None:
        super().__init__()
        self._ngram_len = min(max_ngram_len, *map(len, words))
        keys = torch.cat([self._compute_keys(torch.from_numpy(word)[None])[0] for word in words])
        self.register_buffer("keys", keys.unique().to(device))

    def _compute_keys(self, digits: Tensor) -> Tensor:
        keys, length = digits.long(), 1
        while length < self._ngram_len:  # each pass joins two n-grams, which may overlap
            lag = min(length, self._ngram_len - length)
            keys = torch.add(keys[:, lag:], keys[:, :-lag], alpha=pow(_RADIX, length, 1 << 63))
            length += lag
        return keys

    def count_ngrams(self, digits: Tensor) -> int:
        """Return the number of distinct n-grams of the words in `(rows, steps)` `digits`."""
        return int(torch.isin(self.keys, self._compute_keys(digits)).sum())

    def mask_words(self, digits: Tensor, extra_len: int = 0) -> Tensor:
        """Return 1 for the `(rows, steps)` `digits` in a word, and for `extra_len` steps more."""
        keys, span = self._compute_keys(digits), self._ngram_len + extra_len
        positions = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
        starts = (self.keys[positions] == keys).float()
        return functional.max_pool1d(functional.pad(starts, (span - 1, span - 1)), span, 1)
