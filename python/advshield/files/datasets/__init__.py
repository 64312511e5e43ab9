"""Labelled data sets. Labels are held in memory, and frames are read on demand."""
