"""Run the Qt flowgraph in the argument, and print its panels as JSON once they have values."""

import json
import sys
from pathlib import Path

from gnuradio.advshield.blocks.companion.flowgraphs import load_script_namespaces
from gnuradio.advshield.blocks.display.panel import Panel
from gui_driver import application, get_window_geometry, start_example, wait_for_frames
from PyQt5 import Qt

graph = start_example(load_script_namespaces(Path(sys.argv[1]))[0]["saved"]())
wait_for_frames(graph, 4)
Qt.QTimer.singleShot(600, application.quit)  # the panels' own timers must refresh them
application.exec()
graph.stop()
graph.wait()
panels = {
    panel.title(): {caption: label.text() for caption, label in panel.value_labels.items()}
    for panel in graph.findChildren(Panel)
}
results = {
    "panels": panels,
    "text_formats": list({int(label.textFormat()) for label in graph.findChildren(Qt.QLabel)}),
    "grid_count": graph.top_grid_layout.count(),
    "window": get_window_geometry(graph),
}
print(json.dumps(results), flush=True)
