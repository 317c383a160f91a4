"""Lets a script under `python -m cProfile` keep its exit status, and pickle its own classes into a checkpoint."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import Any

from .patching import wrap


def install(module: Any) -> None:
    main = sys.modules["__main__"]
    if getattr(main.__spec__, "name", "") == "cProfile" and hasattr(module, "_Utils"):
        vars(main)["__getattr__"] = _find_in_script
        wrap(module._Utils, "runctx")(_run)


def _find_in_script(name: str) -> Any:
    """The script is called __main__, but that module is still the profiler."""
    for innermost in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_globals.get("__name__") == "__main__" and name in frame.f_globals:
                return frame.f_globals[name]
    raise AttributeError(f"module '__main__' has no attribute {name!r}")


def _run(_: Callable[..., None], utilities: Any, code: Any, names: Any, local_names: Any, *output: Any) -> None:
    """The original swallows SystemExit."""
    profiler = utilities.profiler()
    try:
        profiler.runctx(code, names, local_names)
    finally:
        utilities._show(profiler, *output)
