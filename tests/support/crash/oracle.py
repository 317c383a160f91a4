"""Judges an output directory by its files and by the workers' log, with none of dlrun's code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from support.crash.gate import MANIFEST


@dataclass(frozen=True)
class Part:
    """The output directory, or one node's under --output-per-node."""

    path: Path  # As the test reaches it.
    ranks: list[int]
    host: str | None = None

    def names(self, folder):
        return {path.name for path in self.path.glob(f"{folder}/*")}

    def manifest(self, name):
        try:
            return json.loads((self.path / "checkpoints" / name / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def files(self, name):
        folder = self.path / "checkpoints" / name
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def expected_names(self):
        return sorted(name for rank in self.ranks for name in [f"shard{rank}", f"state{rank}/optimiser"])


def step_of(name):
    return int(name.split("-")[1])


def loss_of(name):
    return step_of(name) * 7919 % 1009


class Oracle:
    def __init__(self, parts, log, *, last, best, checksum):
        self.parts = parts
        self.newest = None
        self._log = log
        self._last, self._best, self._checksum = last, best, checksum
        self._promised = set()  # Acknowledged, or on offer at some time.
        self._published = {}

    def check(self):
        """Call it after each run. Returns the names of the committed checkpoints."""
        self._read_log()
        committed = set.intersection(*(self._check_part(part) for part in self.parts))
        self._promised |= committed
        newest_first = sorted(self._promised, key=step_of, reverse=True)
        assert len(set(map(step_of, newest_first))) == len(newest_first), f"a step was done twice: {newest_first}"
        due = {*newest_first[: self._last or 1], *sorted(newest_first, key=loss_of)[: self._best]}
        assert due <= committed, f"lost: {due - committed}"
        self.newest = newest_first[0] if newest_first else None
        self._check_publications()
        return committed

    def unfinished_states(self):
        """What a kill has left half done, in words."""
        states = set()
        for part in self.parts:
            marks = part.names(".dlrun/open")
            states |= {self._describe(part, name) for name in marks}
            if any(part.manifest(name) and not all(other.manifest(name) for other in self.parts) for name in marks):
                states.add("a manifest on only some nodes")
            if part.names(".dlrun/staging"):
                states.add("publication staged")
        return states or {"nothing half done"}

    def _describe(self, part, name):
        files = part.files(name)
        old = name in self._promised and name != self.newest
        if name not in part.names("checkpoints"):
            state = "mark, no folder"
        elif MANIFEST in files:
            state = "mark and manifest" if part.manifest(name) else "manifest cut short"
        elif len(files) == len(part.expected_names()) and all(data.count(b"\n") == 200 for data in files.values()):
            state = "all files, no manifest"
        else:
            state = "some files" if files else "no files"
        return f"{'prune' if old else 'save'}: {state}"

    def _read_log(self):
        for kind, value in map(str.split, self._log.read_text().splitlines() if self._log.exists() else []):
            if kind == "resumed":
                assert value == str(self.newest), f"a rank resumed from {value} and not from {self.newest}"
            elif kind == "committed":
                self._promised.add(value)
            else:
                self._published[kind] = int(value)
        self._log.unlink(missing_ok=True)

    def _check_part(self, part):
        """Whatever has a manifest must be whole and of one save. Returns those names."""
        found = set()
        for name in part.names("checkpoints"):
            if not (manifest := part.manifest(name)):
                assert name in part.names(".dlrun/open"), f"{name} has neither a manifest nor a mark"
                continue
            files = part.files(name)
            del files[MANIFEST]
            expected = {path: f"{manifest['job']} {name} {path}\n".encode() * 200 for path in part.expected_names()}
            assert sorted(files) == sorted(expected), f"{name} is partial"
            assert files == expected, f"{name} is partial or mixed"
            assert manifest["files"] == [self._entry(path, data) for path, data in expected.items()]
            assert (manifest["step"], manifest["metrics"]) == (step_of(name), {"loss": loss_of(name)})
            found.add(name)
        return found

    def _entry(self, path, data):
        hashes = {"blake2b": hashlib.blake2b(data, digest_size=32).hexdigest()} if self._checksum else {}
        return {"path": path, "size": len(data)} | hashes

    def _check_publications(self):
        out = self.parts[0].path
        for name, files in {"model": ["model"], "export": ["export/config", "export/weights"]}.items():
            if name in self._published or (out / name).exists():
                texts = {(out / file).read_text() for file in files}
                step = int(min(texts).split()[0])
                assert texts == {f"{step}\n" * 200}, f"{name} is partial or mixed"
                assert step >= self._published.get(name, 0), f"{name} went back to step {step}"
                self._published[name] = step
