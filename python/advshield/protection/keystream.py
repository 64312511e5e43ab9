"""Random bytes for the symbols of a stream, which an eavesdropper cannot predict."""

import hashlib
import secrets

import numpy as np
import numpy.typing as npt

_BLOCK_LEN = 1 << 12  # bytes from one hash


class KeystreamGenerator:
    """SHAKE-128 in counter mode, keyed by `seed`, or else by the system's entropy.

    An eavesdropper sees every offset, from which an ordinary generator's state could be recovered.
    """

    def __init__(self, seed: int | None) -> None:
        self._key = secrets.token_bytes(32) if seed is None else int(seed).to_bytes(32, "big")

    def generate_rows(
        self,
        positions: npt.NDArray[np.int64],
        row_len: int,
        is_antithetic: bool,
        bit_count: int = 8,
    ) -> npt.NDArray[np.uint8]:
        """Return `(rows, row_len)` bytes, from each of the ascending stream `positions` on.

        In the antithetic stream, which is separate, each odd byte complements the one before.
        Only the lowest `bit_count` bits of a byte are its own, so fewer need less hashing. Streams
        with different counts are separate too.
        """
        shifts = np.arange(0, 9 - bit_count, bit_count, dtype=np.uint8)
        block_len = len(shifts) * _BLOCK_LEN << is_antithetic
        blocks = range(positions[0] // block_len, (positions[-1] + row_len) // block_len + 1)
        prefix = self._key + bytes([is_antithetic + 2 * (len(shifts) - 1)])
        hashes = (hashlib.shake_128(prefix + block.to_bytes(8, "big")) for block in blocks)
        stream = np.frombuffer(b"".join(each.digest(_BLOCK_LEN) for each in hashes), np.uint8)
        if len(shifts) > 1:
            stream = (stream.reshape(-1, 1, _BLOCK_LEN) >> shifts[:, None]).ravel()
        if is_antithetic:
            stream = (stream.astype("<u2") * np.uint16(0x101) ^ np.uint16(0xFF00)).view(np.uint8)
        rows: np.ndarray = np.ndarray(
            (len(stream) - row_len + 1, row_len), np.uint8, stream, 0, (1, 1)
        )
        return rows[positions - blocks[0] * block_len]


class SymbolKeystream:
    """Gives each symbol of a stream its own bytes, which no other sent symbol gets."""

    def __init__(self, seed: int | None) -> None:
        self._generator = KeystreamGenerator(seed)
        self._position = self._row_len = 0  # of the last row that was sent

    def draw_rows(
        self,
        advances: npt.NDArray[np.float64],
        symbol_count: int,
        bytes_per_symbol: int,
        is_antithetic: bool,
    ) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint8]]:
        """Return the positions and the bytes of rows of `symbol_count` symbols.

        Each row starts `advances` symbols after the one before; infinity means they share none.
        """
        if not (row_len := symbol_count * bytes_per_symbol):
            return np.full(len(advances), self._position + self._row_len), np.zeros(
                (len(advances), 1), np.uint8
            )
        lengths = np.r_[self._row_len, np.full(len(advances) - 1, row_len)]
        steps = np.minimum(advances.clip(0) * bytes_per_symbol, lengths)
        positions = self._position + np.cumsum(steps).astype(np.int64)
        return positions, self._generator.generate_rows(positions, row_len, is_antithetic)

    def commit_row(self, position: int, row_len: int) -> None:
        """Record the last row that was sent."""
        self._position, self._row_len = position, row_len
