"""Reads the script's own files for what they may do before an import, in any attempt and not only the recorded one."""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# These are settings for later, or are compared as the import's surroundings.
_HARMLESS_TARGETS = (
    "torch.backends.",
    "torch._dynamo.config.",
    "torch._inductor.config.",
    "sys.stdout",
    "sys.stderr",
    "sys.excepthook",
)
_HARMLESS_CALLS = ("os.environ.", "os.getenv", "os.path.", "sys.path.", "warnings.", "logging.getLogger")
_CHANGING_METHODS = ("append", "extend", "insert", "pop", "remove", "setdefault", "update")
# A function with such a word in its name may change what its library does at a later import, as jax.config.update does.
_SETTING_WORDS = {"apply", "config", "disable", "enable", "initialize", "set", "use"}
# What these set is compared as the import's surroundings, or matters to no import.
_KNOWN_LIBRARIES = ("accelerate.", "datasets.", "lightning.", "numpy.", "pytorch_lightning.", "torch.", "transformers.")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.While)


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class OwnFile:
    """Each list's entries begin with the first line after which they may have happened."""

    def __init__(self, source: bytes) -> None:
        self.variables: list[tuple[int, str, str | None]] = []  # The value is None unless it is always the same.
        self.patches: list[tuple[int, str]] = []  # What it may change in an imported module.
        self.actions: list[int] = []  # Anything else that may have an effect.
        tree = ast.parse(source)
        self._names = dict(self._imported_names(tree))
        for statement in tree.body:
            self._visit(statement, is_certain=True, runs=True, since=None)

    @staticmethod
    def _imported_names(tree: ast.AST) -> Iterator[tuple[str, str]]:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for it in node.names:
                    package = it.name.partition(".")[0]
                    yield (it.asname, it.name) if it.asname else (package, package)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                for it in node.names:
                    yield it.asname or it.name, f"{node.module}.{it.name}"

    def _name_of(self, node: ast.AST) -> str:
        """In full, if it begins with something imported."""
        if isinstance(node, ast.Attribute):
            owner = self._name_of(node.value)
            return owner and f"{owner}.{node.attr}"
        if isinstance(node, ast.Subscript):
            return self._name_of(node.value)
        return self._names.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _visit(self, node: ast.AST, is_certain: bool, runs: bool, since: int | None, value: str | None = None) -> None:
        line = since or getattr(node, "lineno", 0)
        if isinstance(node, ast.Call):
            self._on_call(node, line, is_certain, runs)
        elif isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            self._on_store(node, line, value if is_certain else None)
        elif isinstance(node, ast.Compare) and self._name_of(node.comparators[0]) == "sys.modules":
            self.patches.append((line, "sys.modules"))
        if isinstance(node, _LOOPS):
            since = line
        runs = runs and not isinstance(node, _DEFINITIONS)
        is_certain = is_certain and (isinstance(node, (ast.Assign, ast.Expr)) or self._asks_for_search_path(node))
        value = _text(node.value) if isinstance(node, ast.Assign) else None
        for child in ast.iter_child_nodes(node):
            self._visit(child, is_certain, runs, since, value)

    def _asks_for_search_path(self, node: ast.AST) -> bool:
        """As in `if folder not in sys.path:`."""
        test = node.test if isinstance(node, ast.If) else None
        return isinstance(test, ast.Compare) and self._name_of(test.comparators[0]) == "sys.path"

    def _on_store(self, target: ast.Attribute | ast.Subscript, line: int, value: str | None) -> None:
        name = self._name_of(target)
        if name == "os.environ" and isinstance(target, ast.Subscript):
            key = target.slice
            self._on_variable(line, _text(key) or _text(getattr(key, "value", None)), value)  # Python 3.8 wraps it.
        elif name and not name.startswith(_HARMLESS_TARGETS):
            self.patches.append((line, name))

    def _on_variable(self, line: int, name: str | None, value: str | None) -> None:
        if name:  # Any other shows in the record.
            self.variables.append((line, name, value))

    def _on_call(self, call: ast.Call, line: int, is_certain: bool, runs: bool) -> None:
        name = self._name_of(call.func)
        owner, _, method = name.rpartition(".")
        words = set(name.replace("_", ".").split("."))
        first, second, *_ = (*call.args, None, None)
        if name == "os.environ.update":
            keys = [_text(it) for it in first.keys] if isinstance(first, ast.Dict) else []
            for key in (*keys, *(it.arg for it in call.keywords)):
                self._on_variable(line, key, None)
        elif name in ("os.environ.setdefault", "os.environ.pop", "os.putenv", "os.unsetenv"):
            self._on_variable(line, _text(first), _text(second) if is_certain and method == "setdefault" else None)
        elif owner == "sys.path":
            if method == "insert" and not is_certain:
                self.patches.append((line, owner))
        elif owner.startswith("sys.") and method in _CHANGING_METHODS:
            self.patches.append((line, owner))
        elif "patch" in words or (words & _SETTING_WORDS and not name.startswith(_KNOWN_LIBRARIES)):
            self.patches.append((line, name))
        elif getattr(call.func, "id", "") in ("setattr", "delattr") and first and self._name_of(first):
            self.patches.append((line, self._name_of(first)))
        if runs and not name.startswith(_HARMLESS_CALLS):
            self.actions.append(line)
