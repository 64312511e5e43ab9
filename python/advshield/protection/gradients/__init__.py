"""Gradients of a classifier: its loss, its activation maps, and the descent loop."""
