"""The blocks' optional Qt displays. Only `panel` imports Qt."""
