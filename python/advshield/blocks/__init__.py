"""The GNU Radio blocks. They move samples and tags; the DSP is in the other packages.

Each lower-case block has a module here, beside their base classes (`base`) and the modules that the
example flowgraphs import (`scoreboard`, `tagging_selector`, `radio_errors`). The supporting code is
in subpackages.
"""
