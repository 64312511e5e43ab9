"""Links of GNU Radio's stock modulators and receivers, for the demo and the studies."""
