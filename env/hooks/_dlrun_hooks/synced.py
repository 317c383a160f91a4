"""Under --sync, on a node that also has the user's own folder, leads `pip install -e` to the copy.

Otherwise a restart would import what the user has edited since the launch.
"""

import os
import sys
from importlib.machinery import PathFinder

_source, _copy = os.environ["DLRUN_SYNC_SOURCE"], os.environ["DLRUN_SYNC_COPY"]


def _moved(path: str, old: str, new: str) -> str:
    """Empty if `path` is not in `old`."""
    return new + path[len(old) :] if (path + "/").startswith(old + "/") else ""


def _in_copy(path: str) -> str:
    """An environment within the folder stays, as git ignores it."""
    counterpart = _moved(os.path.realpath(path), _source, _copy)
    is_sent = counterpart and (os.path.exists(counterpart) or os.path.exists(counterpart + ".py"))
    return counterpart if is_sent else path


def _behind_links(entry: str) -> str:
    """Setuptools' strict mode installs a folder with a link to each source file. This gives the folder of those."""
    is_strict = os.path.basename(entry).startswith("__editable__.")
    for folder, _, names in os.walk(entry) if is_strict else ():
        for link in filter(os.path.islink, (os.path.join(folder, name) for name in names)):
            if (target := os.path.realpath(link)).endswith(rest := link[len(entry) :]):
                return target[: -len(rest)] if _moved(target, _source, _copy) else entry
    return entry


class _GeneratedModules:
    """Finds a package's compiled extensions and its _version.py, which git ignores, when all else has failed."""

    @staticmethod
    def find_spec(name: str, path: "list[str] | None" = None, target: object = None) -> object:
        originals = [_moved(folder, _copy, _source) for folder in path or ()]
        return PathFinder.find_spec(name, list(filter(None, originals)))


sys.path[:] = [_in_copy(_behind_links(entry)) if os.path.isabs(entry) else entry for entry in sys.path]
for _name, _finder in list(sys.modules.items()):
    if _name.startswith("__editable__") and hasattr(_finder, "MAPPING"):  # Setuptools writes these.
        _finder.MAPPING.update({package: _in_copy(folder) for package, folder in _finder.MAPPING.items()})
sys.meta_path.append(_GeneratedModules)  # type: ignore[arg-type]
