"""Protect a transmission's modulation from neural classifiers.

Public names are imported lazily, so importing the package requires neither torch nor GNU Radio.
"""

import importlib
import os
from typing import Any

__version__ = "0.3.0"

# By default torch's threads busy-wait for milliseconds, which takes CPU time from the other blocks
# of a flowgraph. A short spin count still covers the interval between two kernels; a longer one
# wastes a core that is shared with another process. OpenMP reads these variables when torch is
# imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
# Torch caches 1024 compiled kernels. Varying batch sizes evict them continually, which fragments
# the heap.
for _variable_name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable_name, "128")

_EXPORT_MODULES = {
    "InputError": "errors",
    "ModelError": "errors",
    "protect": "api",
    "protect_symbols": "api",
    "advise": "api",
    "measure": "api",
    "Classifier": "models.classifier",
    "Engine": "protection.engine",
    "Mark": "protection.framing.bursts",
    "Settings": "protection.settings",
    "load_model": "models.classifier",
    "amc_sink": "blocks.amc_sink",
    "fading_channel": "blocks.fading_channel",
    "intercept_filter": "blocks.intercept_filter",
    "link_probe": "blocks.link_probe",
    "modulation_source": "blocks.modulation_source",
    "pdu_shield": "blocks.pdu_shield",
    "recording_source": "blocks.recording_source",
    "shield": "blocks.shield",
    "symbol_shield": "blocks.symbol_shield",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f".{_EXPORT_MODULES[name]}", __name__), name)
    except ImportError as error:
        raise ImportError(f"{error}; `advshield doctor` tells what to install") from error


def __dir__() -> list[str]:
    return sorted([*globals(), *_EXPORT_MODULES])
