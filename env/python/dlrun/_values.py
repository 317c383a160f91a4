"""Checks and encodes arguments, in one way for a job and for a world of one."""

from __future__ import annotations

import json
import math
import operator
import os
import re
from pathlib import Path
from typing import Any, Mapping, NamedTuple, SupportsFloat, SupportsIndex, Union

from ._errors import UsageError

OWN_FOLDER = ".dlrun"
CHECKPOINT_FOLDER = "checkpoints"

_MAX_DATA = 16 << 20
_MAX_METRICS = 1000
_NAME_MAX = 255
_FOR_EVER = 1e9  # Seconds.

Name = Union[str, "os.PathLike[str]"]
Metrics = Mapping[str, Union[SupportsFloat, SupportsIndex, str]]


class Payload(NamedTuple):
    format: str  # "json" or "bytes".
    data: bytes


def encode(value: object, what: str) -> Payload:
    if isinstance(value, (bytes, bytearray, memoryview)):
        payload = Payload("bytes", bytes(value))
    else:
        try:
            payload = Payload("json", json.dumps(value, default=_path_as_text, separators=(",", ":")).encode())
        except (TypeError, ValueError) as error:
            raise UsageError(f"{what} must be bytes, or something that JSON can hold: {error}") from None
    if len(payload.data) > _MAX_DATA:
        raise UsageError(f"{what} has {len(payload.data)} bytes, and the limit is 16 MiB; publish it as a file")
    return payload


def _path_as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"it has a value of type {type(value).__name__}")


def decode(payload: Payload) -> Any:
    if payload.format != "json":
        return payload.data
    try:
        return json.loads(payload.data)
    except ValueError as error:
        raise UsageError(f"another client sent something as JSON that is not: {error}") from None


def check_text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value or re.search("[\0\ud800-\udfff]", value):
        raise UsageError(f"{what} must be a string, not empty and without NUL or surrogates; it is {value!r}")
    return value


def check_integer(value: SupportsIndex, what: str, end: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= number < end:
        raise UsageError(f"{what} must be from 0 to {end - 1}, not {number}")
    return number


def check_timeout(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    try:
        seconds = float(timeout)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not seconds >= 0:
        raise UsageError(f"timeout must be None or a number of seconds, 0 or more; it is {timeout!r}")
    return seconds if seconds < _FOR_EVER else None


def check_metrics(metrics: Metrics | None) -> dict[str, float]:
    if metrics is None:
        return {}
    if not hasattr(metrics, "items") or len(metrics) > _MAX_METRICS:
        raise UsageError(f'metrics must map at most {_MAX_METRICS} names to numbers, as in {{"loss": 0.3}}')
    numbers = {}
    for name, value in metrics.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise UsageError(f"{name!r} cannot name a metric")
        try:
            numbers[name] = float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:  # The last is a tensor's.
            raise UsageError(f'the metric "{name}" is not a number: {error}') from None
    return numbers


def is_checkpoint_name(name: str) -> bool:
    return re.fullmatch("step-[0-9]{8,}-[0-9a-f]{8}", name) is not None


def why_reserved(parts: tuple[str, ...]) -> str | None:
    """`parts` is a path relative to the output directory."""
    if not parts:
        return "is the output directory itself"
    if parts[0] == OWN_FOLDER:
        return f"is in {OWN_FOLDER}, which holds dlrun's own files"
    if parts[0] == CHECKPOINT_FOLDER and (len(parts) == 1 or is_checkpoint_name(parts[1])):
        return "belongs to the checkpoints, which only dlrun may change"
    return None


def normalise_name(root: Path, name: Name) -> Path:
    """The name of a published file, relative to `root`. It looks at no file."""
    try:
        text = os.fsdecode(os.fsencode(name))
    except (TypeError, ValueError):
        raise UsageError(f"a file's name must be a string or a path, not {name!r}") from None
    path = Path(text)
    if path.is_absolute():
        if path.parts[: len(root.parts)] != root.parts:
            raise UsageError(f'"{text}" is outside the output directory {root}')
        path = path.relative_to(root)
    if "\0" in text or ".." in path.parts:
        raise UsageError(f'the name {text!r} may not hold ".." or NUL; give a path inside {root}')
    if any(len(os.fsencode(part)) > _NAME_MAX for part in path.parts):
        raise UsageError(f'the name "{text}" has a part of more than {_NAME_MAX} bytes')
    if reason := why_reserved(path.parts):
        raise UsageError(f'"{text}" {reason}')
    return path
