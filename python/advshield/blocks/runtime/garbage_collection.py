"""Keeps Python's full garbage collections short while a Shield runs.

With torch imported, one takes over 0.1 s and blocks every Python thread, so a radio underflows.
Tags and packets allocate enough objects to cause one every few seconds.
"""

import gc
import threading

# Python itself freezes a few hundred objects. More mean that the application controls freezing.
_MAX_INITIAL_FREEZE_COUNT = 10_000
_lock = threading.Lock()
_holder_ids: set[int] = set()


def freeze_objects(holder: object) -> None:
    """Exclude the existing objects from collections, until every `holder` has unfrozen them."""
    with _lock:
        if not _holder_ids:
            if gc.get_freeze_count() > _MAX_INITIAL_FREEZE_COUNT:
                return
            gc.freeze()
        _holder_ids.add(id(holder))


def unfreeze_objects(holder: object) -> None:
    """Undo the `freeze_objects` of `holder`, if there was one."""
    with _lock:
        if _holder_ids == {id(holder)}:
            gc.unfreeze()
        _holder_ids.discard(id(holder))
