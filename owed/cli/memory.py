"""How the command's process manages its memory. A program that imports owed keeps its own settings."""

import atexit
import contextlib
import ctypes
import gc
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune() -> None:
    gc.set_threshold(200_000, 20)  # Imports and batches make many objects, and hardly any garbage.
    atexit.register(gc.freeze)  # Or Python would go through them all once more on its way out.
    # Both allocators would otherwise keep each thread's largest buffers, which triples a run with long answers.
    # Lower limits would have each batch mapped afresh, and its page faults cost more than its encoding.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with contextlib.suppress(AttributeError):
        for setting in ((_M_MMAP_THRESHOLD, 2 << 20), (_M_TRIM_THRESHOLD, 4 << 20), (_M_ARENA_MAX, 2)):
            ctypes.CDLL(None).mallopt(*setting)
