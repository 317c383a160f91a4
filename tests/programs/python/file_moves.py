"""Does the same seeded file operations in two folders, and checks that each has the same result in both."""

import os
import random
import shutil
import stat
from pathlib import Path

NAMES = ["a", "b", "c", "a/a", "a/b", "b/a", "a/a/b", "a/../c", "b/."]


def opened(path, mode, text):
    with open(path, mode) as file:
        found = file.read() if mode in ("r", "r+") else None
        if mode != "r":
            file.write(text)
        return found


def tree(folder):
    return sorted((os.path.relpath(top, folder), sorted(subs), sorted(files)) for top, subs, files in os.walk(folder))


def compare(guarded, plain, seed, steps):
    choose = random.Random(seed).choice
    for step in range(steps):
        one, other, mode = choose(NAMES), choose(NAMES), choose(["r", "w", "a", "r+", "x"])
        operations = {
            "open": lambda a, _: opened(a, mode, str(step)),  # noqa: B023
            "mkdir": lambda a, _: os.mkdir(a),
            "unlink": lambda a, _: os.unlink(a),
            "rmtree": lambda a, _: shutil.rmtree(a),
            "rename": os.rename,
            "link": lambda a, b: os.link(a, b, follow_symlinks=False),
            "symlink": lambda a, _: os.symlink("c", a),
            "copy": lambda a, b: bool(shutil.copy2(a, b)),
            "touch": lambda a, _: Path(a).touch(),
            "stat": lambda a, _: stat.S_IFMT(os.stat(a).st_mode),
            "list": lambda a, _: sorted(os.listdir(a)),
        }
        name = choose(list(operations))
        # By design the guard forgives a missing source, and a missing folder above a new name.
        source = os.path.join(plain, one)
        if name in ("unlink", "rename") and not os.path.lexists(source):
            continue
        if not all(os.path.isdir(os.path.dirname(os.path.join(plain, path))) for path in (one, other)):
            continue
        if name in ("rename", "rmtree") and "." in (one[-1], other[-1]):
            continue

        results = []
        for folder in guarded, plain:
            try:
                result = operations[name](os.path.join(folder, one), os.path.join(folder, other))
            except OSError:
                result = "error"
            results.append((result, tree(folder)))
        assert results[0] == results[1], (seed, step, name, one, other, mode, results)
