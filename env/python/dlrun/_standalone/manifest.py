"""A checkpoint's manifest, format version 1."""

from __future__ import annotations

import hashlib
import json
import math
import os
import stat
import time
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._errors import FileSystemError
from .._values import CHECKPOINT_FOLDER, is_checkpoint_name
from .files import write_new
from .soundness import Summary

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
    summary: Summary
    files: list[File]
    parts: int  # Above 1, other nodes have the rest of it in directories of their own.


def list_checkpoints(root: Path) -> list[Path]:
    folder = root / CHECKPOINT_FOLDER
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if is_checkpoint_name(name)]
    except FileNotFoundError:
        # A link to a file system that is not mounted, perhaps. That is no fresh start.
        if any(path.is_symlink() and not path.exists() for path in [folder, *folder.parents]):
            raise
        return []


def _field(record: object, key: str, kind: type[_T]) -> _T:
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool) or (isinstance(value, int) and value < 0):
        raise ValueError(f'its manifest has no valid "{key}"')
    return value


def _optional(record: object, key: str, default: _T) -> _T:
    try:
        return _field(record, key, type(default))
    except ValueError:
        return default


def summarise(record: dict[str, Any], name: str) -> Summary:
    sizes = [file["size"] for file in record["files"]]
    metrics: dict[str, object] = _optional(record, "metrics", {})
    suspect, fallback = record.get("suspect"), record.get("fallback")
    return Summary(
        sequence=_field(record, "sequence", int),
        step=_field(record, "step", int),
        name=name,
        saver=f"{_optional(record, 'job', '')}.{_optional(record, 'attempt', 0)}",
        world_size=_optional(record, "world_size", 1),
        size=sum(sizes),
        files_with_data=len(sizes) - sizes.count(0),
        empty_files=sizes.count(0),
        divergence=_divergence(metrics),
        run=_optional(record, "run", ""),
        flaw=_optional(suspect, "reason", ""),
        repeats=_optional(suspect, "repeats", 0),
        fallback=(_optional(fallback, "name", ""), _optional(fallback, "size", 0)),
    )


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
    return Manifest(summarise(record, directory.name), files, parts)


def _hash_file(path: Path) -> str:
    digest = hashlib.blake2b(digest_size=32)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def check_files(directory: Path, hashes: bool) -> None:
    """Raises ValueError, or OSError if it cannot tell."""
    for file in read(directory).files:
        try:
            status = (directory / file.path).stat()
        except FileNotFoundError:
            raise ValueError(f"{file.path} is missing") from None
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{file.path} is not a regular file")
        if status.st_size != file.size:
            raise ValueError(f"{file.path} has {status.st_size} bytes, not {file.size}")
        if hashes and file.blake2b and _hash_file(directory / file.path) != file.blake2b:
            raise ValueError(f"{file.path} does not match its hash")


def _file_record(path: bytes, size: int) -> dict[str, object]:
    try:
        return {"path": path.decode(), "size": size}
    except UnicodeDecodeError:
        return {"path_hex": path.hex(), "size": size}


def draft(
    directory: Path, step: int, sequence: int, job: str, metrics: dict[str, float], sizes: dict[Path, int]
) -> dict[str, Any]:
    files = sorted((os.fsencode(path.relative_to(directory)), size) for path, size in sizes.items())
    return {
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


def write(directory: Path, record: dict[str, Any], assessed: Summary) -> None:
    if assessed.run:
        record["run"] = assessed.run
    if assessed.flaw:
        record["suspect"] = {"reason": assessed.flaw, "repeats": assessed.repeats}
    if assessed.fallback[0]:
        record["fallback"] = {"name": assessed.fallback[0], "size": assessed.fallback[1]}
    write_new(directory / NAME, json.dumps(record, separators=(",", ":")).encode() + b"\n")


def _divergence(metrics: dict[str, object]) -> str:
    for name, value in sorted(metrics.items()):
        if value == "nan" or (value in ("inf", "-inf") and "loss" in name.lower()):
            return f"its metric '{name}' is {'NaN' if value == 'nan' else 'infinite'}"
    return ""
