"""The PDU Shield's metadata, errors and batches."""

import numpy as np
import pmt
import pytest
from gnuradio import advshield, blocks, gr
from gnuradio.filter import firdes
from graphs import run_in_background, wait_until
from reference_signals import compute_psr_db, generate_signal
from scipy import signal

FAST_SETTINGS = {"method": "feedforward", "psr_db": -20}
TAPS = np.array(firdes.root_raised_cosine(1, 4, 1, 0.35, 45))


def shield_queued_pdus(shield, packets, expected_count):
    """Queue numbered `packets` before the start, and return the output samples by number."""
    graph, store = gr.top_block(), blocks.message_debug()
    graph.msg_connect(shield, "pdus", store, "store")
    for index, packet in enumerate(packets):
        vector = pmt.init_c32vector(len(packet), packet.tolist())
        shield.to_basic_block()._post(
            pmt.intern("pdus"), pmt.cons(pmt.to_pmt({"n": index}), vector)
        )
    with run_in_background(graph):
        wait_until(lambda: store.num_messages() == expected_count)
    pdus = map(store.get_message, range(expected_count))
    return {
        pmt.to_python(pmt.car(pdu))["n"]: np.array(pmt.c32vector_elements(pmt.cdr(pdu)))
        for pdu in pdus
    }


def test_queued_pdus_are_shielded_in_one_batch_and_decode(monkeypatch):
    rng = np.random.default_rng(0)
    symbols = [rng.choice([-1, 1], (count, 2)) @ [1, 1j] for count in rng.integers(100, 400, 40)]
    packets = [signal.upfirdn(TAPS, payload, 4).astype(np.complex64) for payload in symbols]
    empty_indices = 0, 17, 39
    for index in empty_indices:
        packets[index] = packets[index][:0]
    shield, batch_lens = advshield.pdu_shield(method="feedforward"), []
    push = shield.engine.push
    monkeypatch.setattr(
        shield.engine, "push", lambda x, marks: batch_lens.append(len(x)) or push(x, marks)
    )
    outputs = shield_queued_pdus(shield, packets, 40)
    assert batch_lens == [sum(map(len, packets))]
    assert [(n, len(x)) for n, x in outputs.items()] == [*enumerate(map(len, packets))]
    for index in set(outputs).difference(empty_indices):
        assert -20 < compute_psr_db(packets[index], outputs[index]) < -8
        received = np.convolve(outputs[index], TAPS)[len(TAPS) - 1 :: 4][: len(symbols[index])]
        assert np.array_equal(np.sign(received.real) + 1j * np.sign(received.imag), symbols[index])


def test_only_refused_pdus_of_a_batch_are_dropped(capfd):
    names = ["QPSK" if index in (3, 7) else "BPSK" for index in range(9)]
    packets = [0.2 * generate_signal(name, 2000) for name in names]
    shield = advshield.pdu_shield(disguise="4PAM")
    outputs = shield_queued_pdus(shield, packets, 7)
    assert list(outputs) == [0, 1, 2, 4, 5, 6, 8]
    assert "".join(capfd.readouterr()).count("dropping a PDU") == 2
    assert "QPSK" in str(shield.error)
    assert all(compute_psr_db(packets[n], x) > -10 for n, x in outputs.items())
    assert shield.engine.meter.totals.airtime == 9 * 2000


def test_pdu_metadata_is_kept_and_invalid_pdu_dropped():
    graph, shield, store = (
        gr.top_block(),
        advshield.pdu_shield(**FAST_SETTINGS),
        blocks.message_debug(),
    )
    graph.msg_connect(shield, "pdus", store, "store")
    clean, metadata_dicts = (
        generate_signal(sample_count=20000),
        [{"modulation": "256QAM", "n": 1}, {"n": 2}],
    )
    with run_in_background(graph):
        shield.to_basic_block()._post(pmt.intern("pdus"), pmt.intern("no PDU"))
        for metadata in metadata_dicts:
            pdu = pmt.cons(pmt.to_pmt(metadata), pmt.to_pmt(clean))
            shield.to_basic_block()._post(pmt.intern("pdus"), pdu)
        wait_until(lambda: store.num_messages() == 2)
    sent = [store.get_message(n) for n in range(2)]
    assert [pmt.to_python(pmt.car(pdu)) for pdu in sent] == metadata_dicts
    np.testing.assert_allclose(
        [compute_psr_db(clean, pmt.to_python(pmt.cdr(pdu))) for pdu in sent], [-32.2, -20], atol=1
    )


def test_failed_pdu_does_not_affect_next_pdu(tiny_classifier):
    graph, store = gr.top_block(), blocks.message_debug()
    shield = advshield.pdu_shield(method="dc-pgd", model=tiny_classifier, steps=1)
    weight, clean = (
        shield.engine.classifier.network.head.weight,
        generate_signal(sample_count=200_000),
    )
    graph.msg_connect(shield, "pdus", store, "store")
    with run_in_background(graph):
        original_weight = weight.clone()
        weight.fill_(np.nan)
        shield.to_basic_block()._post(pmt.intern("pdus"), pmt.cons(pmt.PMT_NIL, pmt.to_pmt(clean)))
        wait_until(lambda: shield.error)
        weight.copy_(original_weight)
        shield.to_basic_block()._post(
            pmt.intern("pdus"), pmt.cons(pmt.PMT_NIL, pmt.to_pmt(clean[:3000]))
        )
        wait_until(store.num_messages)
    sent = pmt.to_python(pmt.cdr(store.get_message(0)))
    assert compute_psr_db(clean[:3000], sent) == pytest.approx(-20, abs=0.3)
