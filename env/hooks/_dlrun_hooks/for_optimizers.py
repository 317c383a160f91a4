"""A script that has made its optimizer has about finished its start-up. The job's time account wants to know when."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .agent import tell
from .patching import wrap


def install(module: Any) -> None:
    has_told = False

    @wrap(module.Optimizer, "__init__")
    def _(initialise: Callable[..., None], *arguments: Any, **named: Any) -> None:
        nonlocal has_told
        initialise(*arguments, **named)
        if not has_told:
            has_told = True
            tell("training", "optimizer")
