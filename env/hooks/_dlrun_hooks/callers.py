"""Which framework has led to this call."""

from __future__ import annotations

import traceback

_FRAMEWORKS = ("transformers", "lightning", "pytorch_lightning", "accelerate", "ignite", "deepspeed")


def calling_framework() -> str:
    """The outermost one's package, since frameworks save through one another. Empty for none."""
    packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in traceback.walk_stack(None)]
    return next((package for package in reversed(packages) if package in _FRAMEWORKS), "")
