"""Parsing of stream tags into the engine's marks and the AMC Sink's frame metadata."""
