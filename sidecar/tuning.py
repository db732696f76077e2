"""Process-wide settings for reading gigabytes in a small process."""

import gc
import importlib
import sys
from types import ModuleType
from typing import Any


def for_bulk_reading() -> None:
    # Once glibc has freed a block of this size, it stops returning smaller ones to the kernel. Without
    # that, every block of input is faulted in anew, which costs half as much again as parsing it.
    bytes(600_000)
    # Records hold no cycles, and the collector would walk all kernels every few hundred new ones.
    gc.freeze()
    gc.set_threshold(50_000)


def import_structlog_lightly() -> None:
    """structlog loads asyncio, and rich where that is installed: 2 and 6 MB that the daemon never uses."""
    stand_ins: dict[str, Any] = {"asyncio": ModuleType("asyncio"), "rich": None}
    unloaded = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(unloaded)
    try:
        importlib.import_module("structlog")
    finally:
        for name in unloaded:
            del sys.modules[name]
    stand_ins["asyncio"].__getattr__ = lambda name: getattr(importlib.import_module("asyncio"), name)
