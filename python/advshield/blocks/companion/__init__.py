"""Compiling and running flowgraphs of the GNU Radio Companion."""
