"""`cmake --install` gives a prefix that works by itself."""

import re
import shutil

import pytest

from support import BUILD


@pytest.fixture
def prefix(machine):
    """Installed in one place and then moved, as a user without root may do."""
    manifest = BUILD / "install_manifest.txt"  # It records the developer's own installation, if there is one.
    before = manifest.read_bytes() if manifest.exists() else None
    try:
        machine.run(shutil.which("cmake"), "--install", BUILD, "--prefix", machine.directory / "first")
    finally:
        if before is None:
            manifest.unlink(missing_ok=True)
        else:
            manifest.write_bytes(before)
    return (machine.directory / "first").rename(machine.directory / "my prefix")


def test_the_installed_dlrun_runs_a_job_with_its_own_agents(machine, prefix):
    worker = ["sh", "-c", 'echo "$RANK $(readlink /proc/$PPID/exe)"']
    done = machine.run("dlrun", "--simulate", "-N2", "-g2", *worker, env={"PATH": f"{prefix}/bin:/usr/bin:/bin"})
    assert done.lines == [f"{rank} {prefix}/bin/dlrun" for rank in range(4)]


def test_every_program_of_the_build_is_installed(prefix):
    assert {path.name for path in (prefix / "bin").iterdir()} == {path.name for path in (BUILD / "bin").iterdir()}


def test_the_man_page_is_installed_and_renders(machine, prefix):
    page = machine.run("mandoc", "-T", "ascii", "-W", "warning", prefix / "share/man/man1/dlrun.1").stdout
    text = re.sub(".\b", "", page)  # Bold is a letter, a backspace and the letter again.
    assert text.startswith("DLRUN(1)")
    assert "--hostfile" in text
