"""Toggle the disguise example's Shield, and print the displayed values as JSON.

An optional argument is the path for a screenshot.
"""

import json
import os
import sys

import numpy as np
from gnuradio import blocks
from gnuradio.advshield.signals.modulations import get_scoring_class
from gui_driver import (
    get_label_text,
    get_panel_texts,
    get_window_geometry,
    load_example,
    start_example,
    wait_for_frames,
)
from PyQt5 import Qt

graph = load_example("disguise")
graph.connect(graph.carrier, symbols := blocks.vector_sink_c())
start_example(graph)
results = {}
for state, frame_count in (("off", 100), ("on", 350)):  # on, for the error rate's whole window
    graph.findChild(Qt.QCheckBox).click()
    wait_for_frames(graph, frame_count)
    iq_magnitudes = np.abs(np.array(symbols.data()[-2000:], np.complex64).view(np.float32))
    results[state] = {
        "label": get_scoring_class(get_panel_texts(graph, "Eavesdropper")["Label"].split()[0]),
        "bit_error_rate": float(get_label_text(graph, "QPSK receiver's bit error rate")),
        "inner_level_fraction": float(np.mean(iq_magnitudes < 0.7 * iq_magnitudes.mean())),
    }
if sys.argv[1:]:
    graph.grab().save(sys.argv[1])
graph.stop()
graph.wait()
print(json.dumps(results | {"window": get_window_geometry(graph)}), flush=True)
os._exit(0)  # the Companion's probe threads never end
