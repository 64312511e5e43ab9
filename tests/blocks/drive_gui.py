"""Operate the GUI example's controls, and print the displayed values as JSON.

An optional argument is the path for a screenshot.
"""

import json
import os
import sys

from gui_driver import (
    get_label_text,
    get_panel_texts,
    get_window_geometry,
    load_example,
    start_example,
    wait_for_frames,
)
from PyQt5 import Qt

graph = start_example(load_example("loopback_gui"))
modulation_box = next(box for box in graph.findChildren(Qt.QComboBox) if box.findText("GFSK") >= 0)
results = {}
for name in ("QPSK", "GFSK", "16QAM"):
    modulation_box.setCurrentText(name)
    for frame_count in (100, 450):  # off; then on, for the error rate's whole window
        graph.findChild(Qt.QCheckBox).click()
        wait_for_frames(graph, frame_count, name)
    results[name] = {
        "eavesdropper": get_panel_texts(graph, "Eavesdropper"),
        "shield": get_panel_texts(graph, "Shield"),
        "bit_error_rate": float(get_label_text(graph, "Bit error rate")),
        "detected_modulation": graph.shield.engine.waveform.name,
    }
if sys.argv[1:]:
    graph.grab().save(sys.argv[1])
slider = graph.findChild(Qt.QSlider)
slider.setValue(slider.maximum())
graph.stop()
graph.wait()
window = get_window_geometry(graph)
max_loss_db = graph.shield.engine.budget.max_loss_db
print(json.dumps({"links": results, "window": window, "max_loss_db": max_loss_db}), flush=True)
os._exit(0)  # the Companion's probe threads never end
