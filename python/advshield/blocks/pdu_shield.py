"""The PDU Shield block."""

import time
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pmt

from ..errors import InputError, check_flag
from ..protection.framing.bursts import Mark
from ..protection.realtime import create_live_engine
from ..protection.settings import Settings
from ..signals import PAPER_SAMP_RATE
from .shield_internals.control import ControlledBlock, ShieldSetters
from .shield_internals.sample_pdu import SamplePdu

_PDU_PORT = pmt.intern("pdus")


class pdu_shield(ControlledBlock, ShieldSetters):
    """Shields each PDU of complex samples as one burst, and publishes it with its metadata.

    The metadata entry `modulation` is the burst's label. A PDU that cannot be shielded is dropped.
    Setters and commands apply from the next batch of queued PDUs.
    """

    def __init__(
        self, samp_rate: float = PAPER_SAMP_RATE, *, enabled: bool = True, **settings: Any
    ) -> None:
        check_flag("enabled", enabled)  # before the engine's warm-up, which takes seconds
        engine = create_live_engine(Settings.from_keywords({"samp_rate": samp_rate, **settings}))[0]
        super().__init__("pdu_shield", None, engine)
        self.change_settings(enabled=enabled)
        self.message_port_register_in(_PDU_PORT)
        self.message_port_register_out(_PDU_PORT)
        self.set_msg_handler(_PDU_PORT, self.handle_pdu)

    def handle_pdu(self, message: Any) -> None:
        """Shield and publish `message` and the PDUs queued behind it, or log why they are dropped.

        The engine's time per call is that of hundreds of short PDUs, so they are batched.
        """
        self._publish_pdus(self._collect_pdus(message))

    def _drop_pdu(self, error: Exception) -> None:
        self.error = error
        self.log.error(f"dropping a PDU: {error}")

    def _collect_pdus(self, message: Any) -> list[SamplePdu]:
        """Return the valid PDUs from `message` on, until the queue is empty or a batch is full."""
        pdus, block, missing_count = [], self.to_basic_block(), self.engine.batch_samples
        while message is not None:
            try:
                pdus.append(SamplePdu(message))
                missing_count -= len(pdus[-1].samples)
            except Exception as error:
                self._drop_pdu(error)
            message = block.delete_head_nowait(_PDU_PORT) if missing_count > 0 else None
        return pdus

    def _publish_pdus(self, pdus: list[SamplePdu]) -> None:
        """Shield `pdus` as one batch. After a failure, bisect it to drop only those that fail."""
        totals = self.engine.meter.copy_totals()
        try:
            messages = self._shield_pdus(pdus)
        except Exception as error:  # an uncaught exception would terminate the block
            if middle := len(pdus) // 2:
                self.engine.meter.totals = totals
                self._publish_pdus(pdus[:middle])
                self._publish_pdus(pdus[middle:])
            else:
                self._drop_pdu(error)
        else:
            for message in messages:
                self.message_port_pub(_PDU_PORT, message)

    def _shield_pdus(self, pdus: list[SamplePdu]) -> list[Any]:
        """Return the output message for each of `pdus`."""
        start_time, self.engine.enabled = time.monotonic(), self.enabled
        bounds = list(accumulate((len(pdu.samples) for pdu in pdus), initial=0))
        spans = list(zip(pdus, pairwise(bounds), strict=True))
        modulations = {start: pdu.modulation for pdu, (start, stop) in spans if stop > start}
        if not modulations:
            return [pdu.build_message(pdu.samples) for pdu in pdus]
        self._shield_logger.validate_modulation_marks([Mark(*x) for x in modulations.items()])
        stream = np.concatenate([pdu.samples for pdu in pdus])
        shielded = self.engine.shield_bursts(stream, [*modulations], [*modulations.values()])
        if refusal := self.engine.refusal:
            self.engine.refusal = ""
            raise InputError(refusal)
        self.report_batch(len(shielded), start_time)
        return [pdu.build_message(shielded[start:stop]) for pdu, (start, stop) in spans]
