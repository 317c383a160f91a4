"""Without an accelerator, Accelerate would have each rank train alone. Transformers' Trainer asks it too."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any

from .patching import wrap


def install(module: Any) -> None:
    state = module.PartialState
    if not {"cpu", "backend"} <= set(inspect.signature(state._prepare_backend).parameters):
        raise TypeError("PartialState._prepare_backend has other parameters")
    state.default_device  # noqa: B018
    wrap(state, "_prepare_backend")(_prepare_backend)


def _prepare_backend(prepare: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
    import torch

    backend, kind = prepare(self, *arguments, **named)
    has_peers = os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("LOCAL_RANK", "-1") != "-1"
    if kind == "NO" and has_peers and self.default_device.type == "cpu":
        call = inspect.signature(prepare).bind(self, *arguments, **named)
        call.arguments.update(cpu=True, backend=backend or "gloo")
        backend, kind = prepare(*call.args, **call.kwargs)
    if kind == "MULTI_CPU" and self.device is None:
        self.device = torch.device("cpu")  # It would be "cpu:0", onto which torch.load cannot put a checkpoint.
    return backend, kind
