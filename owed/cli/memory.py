"""How the command's process manages its memory and threads. A program that imports owed keeps its own settings."""

import atexit
import contextlib
import ctypes
import gc
import importlib
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def tune() -> None:
    gc.set_threshold(200_000, 20)  # Imports and batches make many objects, and hardly any garbage.
    atexit.register(gc.freeze)  # Or Python would go through them all once more on its way out.
    # Both allocators would otherwise keep each thread's largest buffers, which triples a run with long answers.
    # Lower limits would have each batch mapped afresh, and its page faults cost more than its encoding.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with contextlib.suppress(AttributeError):
        for setting in ((_M_MMAP_THRESHOLD, 2 << 20), (_M_TRIM_THRESHOLD, 4 << 20), (_M_ARENA_MAX, 2)):
            ctypes.CDLL(None).mallopt(*setting)


def import_numpy() -> None:
    """Its BLAS would spin a thread on each core while the rest is imported. Engines must not inherit the setting."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        importlib.import_module("numpy")
        del os.environ[_BLAS_THREADS]
