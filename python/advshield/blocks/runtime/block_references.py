"""References that keep a Python block alive exactly as long as a flowgraph uses it.

A flowgraph owns only a block's C++ object, and crashes if the Python object is collected.
Conversely, the C++ object of a hierarchical block with message ports has a reference cycle, which
leaks it and its buffers.
"""

import weakref
from collections.abc import Callable
from typing import Any

from ...bindings.filters import get_use_count

# Each callback references its block, and returns True once that block is unused and released.
_release_callbacks: dict[Any, Callable[[], bool]] = {}


def retain_block(block: Any, baseline_owner_count: int) -> None:
    """Reference `block` until its C++ owner count returns to `baseline_owner_count`."""
    _release_callbacks[block] = lambda: get_use_count(block.gateway) <= baseline_owner_count


def register_hier_block(hier_block: Any) -> None:
    """Disconnect a `Batching` block later, when neither Python nor a flowgraph references it.

    Call this directly after its internal connections are made.
    """
    python_reference, cpp_block, core = weakref.ref(hier_block), hier_block._impl, hier_block.core
    baseline_owner_count = get_use_count(cpp_block)

    def try_release() -> bool:
        if (
            python_reference() is not None
            or get_use_count(cpp_block) > baseline_owner_count
            or core.is_running
        ):
            return False
        cpp_block.disconnect_all()
        core.set_detail(None)  # frees the buffers
        _release_callbacks.pop(core, None)
        return True

    _release_callbacks[cpp_block] = try_release


def release_unused_blocks() -> None:
    """Drop the references to all blocks that are no longer in use."""
    for block, try_release in list(_release_callbacks.items()):
        if try_release():
            _release_callbacks.pop(block, None)
