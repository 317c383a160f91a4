"""A checkpoint's manifest, format version 1."""

from __future__ import annotations

import json
import math
import os
import time
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._errors import FileSystemError
from .._values import CHECKPOINT_FOLDER, is_checkpoint_name
from .files import write_new

NAME = "dlrun-manifest.json"
_VERSION = 1

_T = TypeVar("_T")


class TooNew(FileSystemError):
    """A later release wrote the manifest."""


class File(NamedTuple):
    path: str
    size: int
    blake2b: str  # Empty if there is no hash.


class Manifest(NamedTuple):
    sequence: int
    step: int
    files: list[File]
    parts: int  # Above 1, other nodes have the rest of it in directories of their own.


def list_checkpoints(root: Path) -> list[Path]:
    folder = root / CHECKPOINT_FOLDER
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if is_checkpoint_name(name)]
    except FileNotFoundError:
        if folder.is_symlink():  # To a file system that is not mounted, perhaps. That is no fresh start.
            raise
        return []


def _field(record: object, key: str, kind: type[_T]) -> _T:
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool) or (isinstance(value, int) and value < 0):
        raise ValueError(f'its manifest has no valid "{key}"')
    return value


def _read_file(record: Any) -> File:
    size = _field(record, "size", int)
    raw = (
        bytes.fromhex(_field(record, "path_hex", str)) if "path_hex" in record else _field(record, "path", str).encode()
    )
    if b"\0" in raw or any(part in (b"", b".", b"..") for part in raw.split(b"/")):
        raise ValueError(f"its manifest has a path that is not inside it, {os.fsdecode(raw)!r}")
    return File(os.fsdecode(raw), size, _field(record, "blake2b", str).lower() if "blake2b" in record else "")


def read(directory: Path) -> Manifest:
    """Raises TooNew, OSError if the manifest cannot be read, or ValueError if it is missing or wrong."""
    try:
        record = json.loads((directory / NAME).read_bytes())
    except FileNotFoundError:
        raise ValueError("it has no manifest") from None
    except (ValueError, RecursionError):
        raise ValueError("its manifest is not JSON") from None
    version = _field(record, "version", int)
    if version > _VERSION:
        raise TooNew(f"a later release of dlrun wrote {directory}, in format version {version}; upgrade dlrun")
    if version != _VERSION:
        raise ValueError('its manifest has no valid "version"')
    files = [_read_file(entry) for entry in _field(record, "files", list)]
    parts = _field(record["part"], "count", int) if "part" in record else 1
    return Manifest(_field(record, "sequence", int), _field(record, "step", int), files, parts)


def _file_record(path: bytes, size: int) -> dict[str, object]:
    try:
        return {"path": path.decode(), "size": size}
    except UnicodeDecodeError:
        return {"path_hex": path.hex(), "size": size}


def write(
    directory: Path, step: int, sequence: int, job: str, metrics: dict[str, float], sizes: dict[Path, int]
) -> None:
    files = sorted((os.fsencode(path.relative_to(directory)), size) for path, size in sizes.items())
    record = {
        "version": _VERSION,
        "step": step,
        "sequence": sequence,
        "time": int(time.time()),
        "job": job,
        "attempt": 0,
        "world_size": 1,
        "part": {"node_rank": 0, "count": 1},
        "metrics": {name: value if math.isfinite(value) else repr(value) for name, value in metrics.items()},
        "files": [_file_record(path, size) for path, size in files],
    }
    write_new(directory / NAME, json.dumps(record, separators=(",", ":")).encode() + b"\n")
