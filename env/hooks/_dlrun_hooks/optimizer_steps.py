"""Counts the steps of PyTorch's optimizers, for a script that has no framework to count them."""

from __future__ import annotations

import sys
from typing import Any

_steps: dict[int, int] = {}  # By the optimizer's id, so that none is kept alive.


def count_steps() -> None:
    torch: Any = sys.modules["torch"]
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None)  # From PyTorch 2.3.
    if is_compiling is None:
        return

    def count(optimizer: object, *_: object) -> None:
        if not is_compiling():  # Or torch.compile would compile the step anew for each count.
            _steps[id(optimizer)] = _steps.get(id(optimizer), 0) + 1

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(count)


def most_steps() -> int:
    """Of any one optimizer, since a script may take a step with each of several."""
    return max(_steps.copy().values(), default=0)
