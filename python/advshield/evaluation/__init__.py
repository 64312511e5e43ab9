"""Metrics, studies and figures for classifier accuracy and the cost of protection."""
