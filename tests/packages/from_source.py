"""pip builds dlrun itself. Only ./dev test-packages runs these, since each may compile everything."""

import re
import subprocess
import sys

import pytest

from support import BUILD, ROOT
from support.packages import BUILD_TIMEOUT, assert_environment_works, build_variables


def commit_a_copy(machine):
    """Of the working tree, which is what ccache has seen."""
    copy = machine.directory / "source"
    copy.mkdir()
    listing = ["git", "-c", f"safe.directory={ROOT}", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split("\0")
    machine.run("cp", "-P", "--parents", *(name for name in names if (ROOT / name).is_file()), copy, cwd=ROOT)
    for words in [["init"], ["add", "."], ["-c", "user.name=Test", "-c", "user.email=test@test", "commit", "-m."]]:
        machine.run("git", *words, cwd=copy)
    return copy


@pytest.mark.parametrize("form", [".", "git+file://{}"], ids=["folder", "git"])
def test_pip_installs_from(machine, form):
    source = commit_a_copy(machine)
    prefix = machine.directory / "my env"
    machine.run(sys.executable, "-m", "venv", prefix, timeout=BUILD_TIMEOUT)
    settings = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))
    as_the_build = {
        "CXX": settings["CMAKE_CXX_COMPILER"],
        "CMAKE_ARGS": f"-DDLRUN_WARNINGS_AS_ERRORS={settings['DLRUN_WARNINGS_AS_ERRORS']}",
        "SKBUILD_BUILD_DIR": "build",
        "CCACHE_BASEDIR": machine.directory,
    }
    install = [prefix / "bin/python", "-m", "pip", "install", form.format(source)]
    machine.run(*install, cwd=source, env=build_variables(machine) | as_the_build, timeout=BUILD_TIMEOUT)
    source.rename(machine.directory / "gone")
    assert_environment_works(machine, prefix)
