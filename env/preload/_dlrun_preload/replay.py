"""Makes the imports of a record (env/hooks/_dlrun_hooks/imports.py) before the script runs, each as it would have been.

None of the script's own code is run. Each import gets the variables and the search path that the script had given it,
and the replay ends where the order of an import and the script's lines could matter (script.py).
"""

from __future__ import annotations

import ast
import contextlib
import os
import sys

from .agent import read_file
from .script import Script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


# With the random generators, these decide what a call of the script's computes, whether it comes before or after.
_SETTINGS = (
    *("numpy.geterr", "torch.are_deterministic_algorithms_enabled", "torch.backends.flags_frozen"),
    *(
        "torch.get_default_dtype",
        "torch.get_float32_matmul_precision",
        "torch.is_anomaly_enabled",
        "torch.is_grad_enabled",
    ),
    *(f"torch._C._get_cudnn_{it}" for it in ("benchmark", "deterministic", "enabled")),
)


def _shared_state() -> dict[str, object]:
    loaded: dict[str, Any] = sys.modules
    states: dict[str, object] = {}
    for name in _SETTINGS:
        module, _, function = name.rpartition(".")
        with contextlib.suppress(AttributeError, KeyError, RuntimeError):  # Not loaded, or not in this version.
            states[f"what {name} gives"] = getattr(loaded[module], function)()
    if hasattr(loaded.get("random"), "getstate"):
        states["the random generator of Python"] = loaded["random"].getstate()
    if hasattr(loaded.get("numpy.random"), "get_state"):
        state = loaded["numpy.random"].get_state(legacy=False)["state"]
        states["the random generator of NumPy"] = [
            it.tobytes() if hasattr(it, "tobytes") else it for it in state.values()
        ]
    if hasattr(loaded.get("torch"), "default_generator"):
        states["the random generator of PyTorch"] = loaded["torch"].default_generator.get_state().tolist()
    return states


def _set(name: bytes, value: bytes | None) -> None:
    if value is None:
        os.unsetenv(name)
        vars(os.environ)["_data"].pop(name, None)  # os.environ.pop would count as a read.
    else:
        os.environb[name] = value


def try_import(module: str) -> str | None:
    try:
        __import__(module)
    except BaseException as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"fails ({type(error).__name__}: {first_line})"
    return None


class Replay:
    """Make it once the hooks have loaded, and sys.path is the program's."""

    def __init__(self) -> None:
        self.hook: Any = sys.modules["_dlrun_hooks.imports"]
        self.hook.recorder.is_on = False
        self.hashes: dict[str, bytes] = {}  # Of the script's files.
        self.uncertain: set[bytes] = set()  # Variables that the script may set to anything.
        self.literals: dict[bytes, set[bytes]] = {}  # The values that it always gives to others.
        self.script = Script(self.hook)
        self.search_path = list(sys.path)  # With every entry that an import has seen.
        self._launch: dict[bytes, bytes] = self.hook.variables()
        self._launch_path = list(sys.path)
        self._events: list[tuple[str, str]] = []
        self._displaced: dict[bytes, bytes | None] = {}  # By the script's values.
        self._inserted: list[str] = []
        self._scripts_settings: dict[str, object] = {}

    def enter(self, module: str, event: str) -> str | None:
        """Prepares for the event's import, if it has one. Otherwise it completes the sentence "the script ..."."""
        details = ast.literal_eval(event)
        problem = self._prepare(module, *details) if module else self._read(*details)
        self._event = module, event
        if not problem and not module:
            self._events.append(self._event)
        return problem

    def _read(self, path: str, recorded: bytes) -> str | None:
        self.hashes[path] = recorded
        try:
            source = read_file(path)
            if self.hook.hash_of(source) != recorded:
                return f"has changed ({path})"
            self.script.add(path, source)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return f"cannot be read ({path})"
        return None

    def _prepare(
        self,
        module: str,
        lines: dict[str, int],
        changes: dict[bytes, bytes | None],
        search_path: list[str],
        surroundings: dict[str, object],
        settings: dict[str, object],
    ) -> str | None:
        for what, value in self.hook.surroundings().items():
            if surroundings[what] != value:
                return f"changes {what}"
        rest = iter(search_path)
        if not all(entry in rest for entry in self._launch_path):
            return "takes something out of sys.path"
        for index, entry in enumerate(search_path):
            if entry not in sys.path[: index + 1] and search_path.count(entry) > sys.path.count(entry):
                sys.path.insert(index, entry)
                self._inserted.append(entry)
                self.search_path.append(entry)
        if doubt := self.script.advance(lines, module):
            return doubt
        self._set_variables(changes)
        self._scripts_settings = {what: it for what, it in self.hook.settings().items() if settings[what] != it}
        self._before = (
            self.hook.variables(),
            _shared_state(),
            self.script.taken() if self.script.is_unknown(module) else {},
        )
        return None

    def _set_variables(self, changes: dict[bytes, bytes | None]) -> None:
        for _, variable, literal in self.script.passed("variables"):
            if literal is None:
                self.uncertain.add(os.fsencode(variable))
            else:
                self.literals.setdefault(os.fsencode(variable), set()).add(os.fsencode(literal))
        current = self.hook.variables()
        for name in {*changes, *self._displaced}:
            value = changes.get(name, self._launch.get(name))
            if value != current.get(name):
                self._displaced.setdefault(name, current.get(name))
                _set(name, value)
                if value not in self.literals.get(name, ()):
                    self.uncertain.add(name)

    def run(self, module: str) -> str | None:
        """Imports it. If the process is of no use then, it completes the sentence "its import ..."."""
        if problem := try_import(module):
            return problem
        self._events.append(self._event)
        variables, shared, taken = self._before
        now = self.hook.variables()
        texts = {text for _, text in self.script.passed("texts")}
        for name in {name for name, _ in now.items() ^ variables.items()}:
            if name in self.uncertain or name in self.literals or os.fsdecode(name) in texts:
                return f"sets {os.fsdecode(name)}, which the script uses before"
        for reference, thing in (self.script.taken() if taken else {}).items():
            if taken.get(reference, thing) is not thing:
                return f"replaces {reference}, which the script uses before"
        for what, value in self.hook.settings().items():
            if self._scripts_settings.get(what, value) != value:
                return f"changes {what}, as the script does"
        for what, state in _shared_state().items():
            if self.script.has_acted and shared.get(what, state) != state:
                return f"changes {what}, which the script may depend on"
        return None

    def end(self, launch: dict[bytes, bytes]) -> None:
        """Takes back what the script will do itself. `launch` has the rank's variables."""
        for name, value in self._displaced.items():
            _set(name, launch.get(name) if value == self._launch.get(name) else value)
        for entry in self._inserted:
            if entry in sys.path:
                sys.path.remove(entry)
        resume_recording(self._events, launch)


def resume_recording(events: list[tuple[str, str]] | None, launch: dict[bytes, bytes]) -> None:
    if hook := sys.modules.get("_dlrun_hooks.imports"):
        hook.recorder.resume(events, {name: it for name, it in launch.items() if name != b"DLRUN_RECORD_IMPORTS"})
