"""`auto` checks only a few windows of a signal that refining steps do not help."""

import numpy as np
from gnuradio.advshield import Engine, Settings
from gnuradio.advshield.protection.methods.dc_pgd_link import DcPgdLink
from gnuradio.advshield.protection.methods.probing import RefinementProbe
from reference_signals import generate_signal


def count_checked_rows(probe, signal, helped_fraction, batch_count):
    counts = []
    for _ in range(batch_count):
        counts.append(count := int(probe.select_rows(signal, 64).sum()))
        probe.record_result(count, round(helped_fraction * count))
    return sum(counts)


def test_probe_skips_rows_only_while_steps_do_not_help():
    probe = RefinementProbe()
    assert count_checked_rows(probe, "a", 0, 2 + 128) == 2 * 64 + 2 * 8
    assert count_checked_rows(probe, "b", 0.2, 10) == 10 * 64
    count_checked_rows(probe, "a", 1, 64)
    assert count_checked_rows(probe, "a", 1, 10) == 10 * 64


def test_auto_stops_checking_a_hidden_signal(monkeypatch):
    row_counts = []

    def skip_steps(self, batch, start):
        row_counts.append(len(start))
        return start

    monkeypatch.setattr(DcPgdLink, "_refine_windows", skip_steps)
    clean = generate_signal("16QAM", 1 << 19)
    for method, is_complete in (("auto", False), ("dc-pgd-link", True)):
        row_counts.clear()
        Engine(Settings(method=method)).shield(clean)
        assert (np.sum(row_counts) > 256) == is_complete
