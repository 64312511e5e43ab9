"""A soak test of the Shield with random bursts, tags, setting changes and stalls."""

import ctypes
import os
import time
from collections import deque
from pathlib import Path

import numpy as np
import pmt
from gnuradio import advshield, blocks, gr
from graphs import create_tag
from reference_signals import compute_power, generate_signal, shift_frequency

METHOD_FAMILIES = {
    "paper": ("dc-pgd", "fgsm", "pgd", "cw", "mpa", "dc-pgd-aligned"),
    "dc-pgd-link": ("dc-pgd-link",),
    "feedforward": ("feedforward", "noise"),
}
_WAVEFORMS = (("QPSK", 2), ("16QAM", 4), ("GMSK", 8), ("FM", 3), ("OFDM", 2), ("256QAM", 40))


def measure_resident_mb():
    """Return the resident memory in MB, after trimming the freed memory that glibc retains."""
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class RandomBurstSource(gr.sync_block):
    """Outputs random bursts, and appends `(samples, burst_len, tags)` to `sent_bursts` for each."""

    def __init__(self, rng, max_burst_len, has_level_steps):
        super().__init__("source", None, [np.complex64])
        self.rng, self.max_burst_len, self.sent_bursts, self.should_finish = (
            rng,
            max_burst_len,
            deque(),
            False,
        )
        self.waveforms = [
            (name, generate_signal(name, max_burst_len, sps=sps)) for name, sps in _WAVEFORMS
        ]
        self.has_level_steps, self.follows_silence, self.previous_burst_len = (
            has_level_steps,
            True,
            0,
        )
        self.pending_samples, self.tags = np.empty(0, np.complex64), deque()

    def generate_burst(self):
        rng, start_offset = self.rng, self.nitems_written(0)
        name, samples = self.waveforms[rng.integers(len(self.waveforms))]
        burst_len = int(self.max_burst_len ** rng.random() ** 0.4)
        if self.follows_silence:
            self.gain = np.float32(10 ** rng.uniform(-6, 1))
        elif self.has_level_steps and min(burst_len, self.previous_burst_len) > 400:
            self.gain = np.float32(np.clip(self.gain * 10 ** rng.uniform(-2, 2), 1e-6, 10))
        self.previous_burst_len = burst_len
        burst = (
            shift_frequency(samples[:burst_len], rng.choice([0, rng.uniform(-0.4, 0.4)]))
            * self.gain
        )
        burst_tags = [
            [(0, "tx_sob", True), (0, "tx_time", (7, 0.5)), (burst_len - 1, "tx_eob", True)],
            [(0, "length", burst_len + int(rng.choice([0, 0, -2, 50])))],
            [(0, "modulation", name)],
            [],
        ][rng.integers(4)]
        marker_tags = [
            (int(index), "note", start_offset + int(index))
            for index in rng.integers(burst_len, size=3)
        ]
        self.tags += sorted(
            (start_offset + index, *rest) for index, *rest in burst_tags + marker_tags
        )
        self.pending_samples = np.pad(burst, (0, rng.choice([0, 0, 32, 3000])))
        self.follows_silence = len(self.pending_samples) > burst_len
        self.sent_bursts.append((self.pending_samples, burst_len, list(self.tags)))
        time.sleep(0.15 * (rng.random() < 0.02))

    def work(self, _, outputs):
        if not len(self.pending_samples):
            if self.should_finish:
                return -1
            self.generate_burst()
        count = min(
            len(self.pending_samples), len(outputs[0]), int(self.rng.choice([37, 1000, 1 << 20]))
        )
        outputs[0][:count], self.pending_samples = (
            self.pending_samples[:count],
            self.pending_samples[count:],
        )
        while self.tags and self.tags[0][0] < self.nitems_written(0) + count:
            self.add_item_tag(0, create_tag(*self.tags.popleft()))
        return count


class VerifyingSink(gr.sync_block):
    """Compares each received burst with `sent_bursts`, and lists mismatches in `faults`."""

    def __init__(self, rng, sent_bursts):
        super().__init__("reader", [np.complex64], None)
        self.rng, self.sent_bursts, self.faults, self.tag_count = rng, sent_bursts, [], 0
        self.chunks, self.tags, self.next_stall_time = [], [], 0.0

    def work(self, inputs, _):
        clean, burst_len, tags = self.sent_bursts[0]
        count = min(len(inputs[0]), len(clean) - sum(map(len, self.chunks)))
        self.chunks.append(inputs[0][:count].copy())
        window_tags = self.get_tags_in_window(0, 0, count)
        self.tags += [
            (stream_tag.offset, str(stream_tag.key), pmt.to_python(stream_tag.value))
            for stream_tag in window_tags
        ]
        if len(received := np.concatenate(self.chunks)) == len(clean):
            error_power_ratio = compute_power(received.astype(complex) - clean) / compute_power(
                clean
            )
            # Unrelated samples would give a ratio of 1 or more.
            if sorted(self.tags) != tags or received[burst_len:].any() or error_power_ratio > 0.7:
                self.faults.append((self.nitems_read(0), burst_len, error_power_ratio, tags))
            self.tag_count += len(tags)
            self.chunks, self.tags = [], []
            self.sent_bursts.popleft()
        if time.monotonic() > self.next_stall_time:
            time.sleep(self.rng.uniform(0, 0.4))
            self.next_stall_time = time.monotonic() + self.rng.uniform(0, 4)
        return count


def apply_random_change(shield, rng, methods):
    changes = [
        {"enabled": bool(rng.random() < 0.9)},
        {"psr_db": rng.choice([None, rng.uniform(-40, -15)])},
        {"max_loss_db": rng.choice([None, rng.uniform(0.5, 4)])},
        {"method": str(rng.choice(methods))},
        {"bandwidth": rng.uniform(2e3, 1e5), "offset": rng.uniform(-4e4, 4e4)},
        {"bandwidth": 0.0},
        {"bandwidth": 0.0},
    ][rng.integers(7)]
    if rng.random() < 0.5:
        shield.core.to_basic_block()._post(pmt.intern("command"), pmt.to_pmt(changes))
    else:
        getattr(shield, f"set_{next(iter(changes))}")(*changes.values())


def run_soak_test(family, duration_seconds, max_burst_len=1 << 18, **settings):
    """Run the soak test; return its counts, faults and ten evenly spaced memory readings in MB."""
    methods, rngs = METHOD_FAMILIES[family], np.random.default_rng(0).spawn(3)
    shield = advshield.shield(method=methods[0], length_tag_key="length", **settings)
    # The paper's methods share one budget per frame, regardless of level steps within it.
    graph, source = gr.top_block(), RandomBurstSource(rngs[0], max_burst_len, family != "paper")
    sink, memory_mb = VerifyingSink(rngs[1], source.sent_bursts), []
    graph.connect(source, blocks.copy(gr.sizeof_gr_complex), shield, sink)
    graph.start()
    start_time = time.monotonic()
    while len(memory_mb) < 10:
        apply_random_change(shield, rngs[2], methods)
        time.sleep(rngs[2].uniform(0, min(0.6, duration_seconds / 20)))
        if time.monotonic() - start_time > (len(memory_mb) + 1) * duration_seconds / 10:
            memory_mb.append(round(measure_resident_mb()))
    source.should_finish = True
    graph.wait()
    return {
        "samples": sink.nitems_read(0),
        "lost": source.nitems_written(0) - sink.nitems_read(0),
        "tags": sink.tag_count,
        "faults": sink.faults + ([shield.error] if shield.error else []),
        "memory": memory_mb,
    }
