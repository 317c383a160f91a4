"""Makes a script under `python -m cProfile` the module __main__, which pickle needs, and keeps its exit status."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from .patching import wrap


def install(module: Any) -> None:
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "cProfile" and hasattr(module, "_Utils"):
        wrap(module._Utils, "runctx")(_run)


def _run(original: Callable[..., None], utilities: Any, code: Any, names: Any, *rest: Any) -> None:
    if sys._getframe(2).f_globals is not vars(sys.modules["__main__"]):  # The script profiles something itself.
        return original(utilities, code, names, *rest)
    if "run_module" in names:
        names["run_module"] = functools.partial(names["run_module"], alter_sys=True)
    else:
        script = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(script).update(names, __spec__=None)
        names = vars(script)
    profiler = utilities.profiler()
    try:
        profiler.runctx(code, names, None)
    finally:  # The original swallows SystemExit.
        utilities._show(profiler, *rest[1:])
