"""Running the scripts that save through a framework, and comparing what they leave."""

import hashlib
import os

import pytest

from support.paths import FRAMEWORK_PREFIXES, ROOT, SEARCH_PATH

PROGRAMS = ROOT / "tests" / "programs" / "recovery"
TIMEOUT = 400


def env_of(name="frameworks"):
    if not (FRAMEWORK_PREFIXES[name] / "recipe").exists():
        pytest.skip(f"the environment {name} is not set up: run ./dev test-frameworks")
    return {"PATH": f"{FRAMEWORK_PREFIXES[name] / 'bin'}:{SEARCH_PATH}", "PYTHONDONTWRITEBYTECODE": 1}


def contents_of(folder):
    """Each entry's mode, number of links, and content."""

    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None

    return {
        str(it.relative_to(folder)): (it.lstat().st_mode, it.lstat().st_nlink, content(it)) for it in folder.rglob("*")
    }


def compare_with_no_hooks(dlrun, *argv, env):
    """Runs a job in two new folders, without the hooks and with them, and returns both."""
    __tracebackhide__ = True
    jobs = []
    for name, flags in [("plain", ["--no-hooks"]), ("hooked", [])]:
        (dlrun.directory / name / "work").mkdir(parents=True)
        jobs.append(dlrun.run(*flags, *argv, env=env, cwd=f"{name}/work", timeout=TIMEOUT))
    plain, hooked = (contents_of(dlrun.directory / name) for name in ("plain", "hooked"))
    differences = {name: (plain.get(name), hooked.get(name)) for name in plain | hooked}
    differences = {name: pair for name, pair in differences.items() if pair[0] != pair[1]}
    assert not differences, differences
    return jobs
