"""Driving a Qt example flowgraph from a separate script."""

import time

from gnuradio.advshield.blocks.companion.flowgraphs import (
    EXAMPLES_DIRECTORY,
    load_script_namespaces,
)
from gnuradio.advshield.blocks.display.panel import Panel
from PyQt5 import Qt

application = Qt.QApplication([])


def load_example(name):
    (namespace,) = load_script_namespaces(EXAMPLES_DIRECTORY / f"{name}.grc")
    graph = namespace[name]()
    namespace["snippets_main_after_init"](graph)
    return graph


def start_example(graph):
    graph.start()
    graph.show()
    if hasattr(graph, "flowgraph_started"):  # GNU Radio 3.10.12's probes wait for it
        graph.flowgraph_started.set()
    return graph


def wait_for_frames(graph, frame_count, modulation=None):
    """Process Qt events until the eavesdropper has labelled `frame_count` more frames.

    With `modulation`, the frames of an earlier one that are still in the buffers do not count.
    """

    def count_frames():
        counts = graph.eavesdropper.tally.pair_counts.copy()
        return sum(count for pair, count in counts.items() if modulation in (None, pair[0]))

    target_count = count_frames() + frame_count
    while count_frames() < target_count:
        application.processEvents()
        time.sleep(0.01)


def get_label_text(graph, caption):
    """Return the value displayed next to the label that starts with `caption`."""
    label = next(
        widget for widget in graph.findChildren(Qt.QLabel) if widget.text().startswith(caption)
    )
    return label.parent().findChildren(Qt.QLabel)[-1].text()


def get_panel_texts(graph, title):
    """Return the displayed values of the panel `title` by their captions, after a refresh."""
    (panel,) = (each for each in graph.findChildren(Panel) if each.title() == title)
    panel.refresh_rows()
    return {caption: label.text() for caption, label in panel.value_labels.items()}


def get_window_geometry(graph):
    """Return the window's size and its scroll range, in pixels."""
    scroll = graph.top_scroll
    return {
        "size": [graph.width(), graph.height()],
        "scroll_range": [
            scroll.horizontalScrollBar().maximum(),
            scroll.verticalScrollBar().maximum(),
        ],
    }
