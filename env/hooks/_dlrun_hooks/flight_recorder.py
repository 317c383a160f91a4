"""Reads PyTorch's flight recorders, which hold the last calls of collectives. Each backend may have its own."""

from __future__ import annotations

import functools
import json
import os
import pickle
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .exceptions import is_scripts_own
from .patching import replaced

# In these, every member gives a tensor of the same size.
_OF_ONE_SIZE = re.compile(r"all_reduce|broadcast|reduce|_?(all_gather|reduce_scatter)_(base|single|tensor|into_tensor)")
_PEER = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")
_TYPES = {
    "Float": ("float32", 4),
    "Double": ("float64", 8),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Bool": ("bool", 1),
}


class Status(NamedTuple):
    total: int  # It changes whenever a call is made or ends.
    calls: int
    is_pending: bool
    is_running: bool  # As is_pending, unless it is known whether the GPU has come to the call.


class Kind(NamedTuple):
    name: str
    size: str
    bytes: int
    peer: int | None  # In the group's own numbers.
    place: str


class Entry(NamedTuple):
    group: str
    description: str
    kind: Kind
    sequence: int
    is_done: bool
    is_threaded: bool
    time_ns: int
    timeout_ms: int


class Recorder(NamedTuple):
    backend: str
    dump_json: Callable[..., bytes]
    dump_pickle: Callable[..., bytes]

    @property
    def is_on_gpu(self) -> bool:
        return self.backend != "gloo"

    def status(self) -> Status:
        """It takes some microseconds."""
        total, calls, is_pending, is_running = 0, 0, False, False
        for group in json.loads(self.dump_json(False, False)).get("pg_status", {}).values():
            called, started, done = (int(group[f"last_{it}_collective"]) for it in ("enqueued", "started", "completed"))
            total += called + done + 2  # Both begin at -1.
            calls += max(called, 0)
            is_pending |= called > done
            is_running |= (called if started < 0 else started) > done
        return Status(total, calls, is_pending, is_running)

    def entries(self) -> list[Entry]:
        """The oldest first. It holds the interpreter for some tens of milliseconds."""
        # The dump asks for torch._inductor, whose import would take seconds and change the script's process.
        with replaced(sys.modules["torch"], "__getattr__", _import_nothing):
            raw = pickle.loads(self.dump_pickle(True, True, False)).get("entries", [])
        if self.backend == "nccl":  # It marks the end of a batch of sends, and not that of each.
            last_done = {entry["pg_id"]: entry["record_id"] for entry in raw if entry["retired"]}
            for entry in raw:
                entry["retired"] |= entry["is_p2p"] and entry["record_id"] < last_done.get(entry["pg_id"], 0)
        return [self._read(entry) for entry in raw]

    def _read(self, entry: dict[str, Any]) -> Entry:
        frames = entry.get("frames", [])
        # Some releases of the older NCCL backend count a batch of sends, which only some members make, as a collective.
        is_ordered = not entry["is_p2p"] and not (self.backend == "nccl" and entry["p2p_seq_id"])
        group, description = entry["process_group"]
        return Entry(
            group,
            description,
            _kind_of(entry, _place_of(frames)),
            entry["collective_seq_id"] if is_ordered else 0,
            entry["retired"] or entry["state"] == "completed",
            bool(frames) and frames[-1]["name"] == "_bootstrap",
            entry["time_created_ns"],
            entry["timeout_ms"],
        )


def find_recorders(native: Any) -> list[Recorder]:
    """`native` is torch._C._distributed_c10d."""
    found = []
    if hasattr(native, "_dump_nccl_trace_json"):
        found.append(Recorder("nccl", native._dump_nccl_trace_json, native._dump_nccl_trace))
    if hasattr(native, "_dump_fr_trace_json"):
        dumps = (native._dump_fr_trace_json, native._dump_fr_trace)
        found.append(Recorder("gloo", *dumps))
        for name in ("nccl2", "nccl-lazy") if "backend" in dumps[0].__doc__ else ():
            found.append(Recorder(name, *(functools.partial(dump, backend=name) for dump in dumps)))
    return found


def _import_nothing(name: str) -> None:
    raise AttributeError(name)


def _kind_of(entry: dict[str, Any], place: str) -> Kind:
    name = entry["profiling_name"].partition(":")[2]
    if name.endswith("barrier"):
        return Kind("barrier", "", 0, None, place)
    elements = sum(functools.reduce(int.__mul__, shape, 1) for shape in entry["input_sizes"])
    dtype = next(iter(entry["input_dtypes"]), "")
    label, width = _TYPES.get(dtype, (dtype.lower(), 1))  # As the kinds of float8 are.
    size = f"{elements} x {label}" if dtype else ""
    if between := _PEER.fullmatch(name):
        return Kind(between[1], size, 0, int(between[2]), place)
    return Kind(name.lstrip("_"), size, elements * width if _OF_ONE_SIZE.fullmatch(name) else 0, None, place)


def _place_of(frames: list[dict[str, Any]]) -> str:
    """With the caller's, since a script often makes all its collectives through one helper."""
    own = [frame for frame in frames if is_scripts_own(frame["filename"])]
    own = own or [frame for frame in frames if "/torch/" not in frame["filename"]]
    lines = [f"{os.path.basename(frame['filename'])}:{frame['line']}" for frame in own[:2]]
    return " from ".join(lines)
