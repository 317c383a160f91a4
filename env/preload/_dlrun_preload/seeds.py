"""Gives each rank the generators that a fresh process has: its own entropy, unless an import chose the seed."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LIBRARIES = ("random", "numpy.random", "torch")


class Seeds:
    """Make it before the imports. It sits among Python's finders only to hear when one of the libraries has loaded."""

    def __init__(self) -> None:
        self._seeders: dict[str, Any] = {}
        self._seeded: set[str] = set()
        self._torch_seed = None
        self._random_state = None
        sys.meta_path.insert(0, self)
        for name in _LIBRARIES:
            if name in sys.modules:
                self._on_loaded(sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _LIBRARIES:
            return None
        later = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        # Only a loader that was made for this one module may be changed.
        if spec is not None and getattr(spec.loader, "name", None) == name:

            def execute(module: Any) -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                self._on_loaded(module)

            spec.loader.exec_module = execute
        return spec

    def _on_loaded(self, module: Any) -> None:
        name = module.__name__
        if name == "torch":
            self._torch_seed = module.initial_seed() if hasattr(module, "initial_seed") else None
        elif hasattr(module, "seed"):
            seeder = self._seeders[name] = module.seed

            def seed(*arguments: Any, **named: Any) -> Any:
                is_chosen = next(iter([*arguments, *named.values()]), None) is not None
                (self._seeded.add if is_chosen else self._seeded.discard)(name)
                return seeder(*arguments, **named)

            module.seed = seed

    def end(self) -> None:
        sys.meta_path.remove(self)
        for name, seeder in self._seeders.items():
            sys.modules[name].seed = seeder  # type: ignore[attr-defined]
        if "random" in self._seeded:
            self._random_state = sys.modules["random"].getstate()

    def renew(self) -> None:
        """Call in a rank. Python has just given `random` new entropy."""
        if self._random_state is not None:
            sys.modules["random"].setstate(self._random_state)
        if "numpy.random" in self._seeders and "numpy.random" not in self._seeded:
            self._seeders["numpy.random"]()
        if self._torch_seed is not None and sys.modules["torch"].initial_seed() == self._torch_seed:
            sys.modules["torch"].default_generator.seed()
