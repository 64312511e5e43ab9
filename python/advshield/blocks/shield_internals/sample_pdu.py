"""Conversion between a PDU of complex samples and a NumPy array."""

from typing import Any

import numpy as np
import pmt

from ...errors import InputError
from ...signals import Samples
from ..stream_tags.parser import MODULATION_KEY, format_pmt

MAX_PDU_LEN = 1 << 24
# A serialised c32vector is a header and such samples. That conversion takes a quarter of the time
# of PMT's other ones, which create a Python object per sample.
_SERIALISED_DTYPE = np.dtype(">c8")


class SamplePdu:
    """The `samples` of a message, and its `modulation`, which is "" if the metadata has none."""

    def __init__(self, message: Any) -> None:
        if not (pmt.is_pair(message) and pmt.is_c32vector(vector := pmt.cdr(message))):
            raise InputError("the message is not a pair of metadata and a c32vector")
        if (sample_count := pmt.length(vector)) > MAX_PDU_LEN:
            raise InputError(f"the PDU exceeds {MAX_PDU_LEN} samples; use the stream Shield")
        self._metadata = metadata = pmt.car(message)
        self.modulation = ""
        if pmt.is_dict(metadata) and pmt.dict_has_key(metadata, MODULATION_KEY):
            self.modulation = format_pmt(pmt.dict_ref(metadata, MODULATION_KEY, pmt.PMT_NIL))
        serialised = pmt.serialize_str(vector)
        self._header = serialised[: len(serialised) - sample_count * _SERIALISED_DTYPE.itemsize]
        self.samples: Samples = np.frombuffer(
            serialised, _SERIALISED_DTYPE, offset=len(self._header)
        ).astype(np.complex64)

    def build_message(self, samples: Samples) -> Any:
        """Return a PDU with the same metadata, and as many other `samples`."""
        serialised = self._header + samples.astype(_SERIALISED_DTYPE).tobytes()
        return pmt.cons(self._metadata, pmt.deserialize_str(serialised))
