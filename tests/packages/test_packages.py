"""What scripts/package makes of this build, each installed outside the checkout. See also portable.py."""

import os
import re
import sys

import pytest

from support import BUILD, ROOT
from support.packages import (
    BUILD_TIMEOUT,
    assert_environment_works,
    assert_works,
    build_variables,
    files_under,
    new_environment,
)


def make(machine, kind):
    machine.run(ROOT / "scripts/package", BUILD, "made", kind, env=build_variables(machine), timeout=BUILD_TIMEOUT)
    [package] = (machine.directory / "made").iterdir()
    return package


def test_the_tarball(machine):
    package = make(machine, "tarball")
    machine.run("tar", "-xf", package)
    unpacked = machine.directory / package.name.removesuffix(".tar.gz")
    assert_works(machine, unpacked.rename(machine.directory / "moved here"))


def test_the_deb(machine):
    package = make(machine, "deb")
    [(name, needed)] = re.findall(r"^(\w+) \(>= (.*)\)$", machine.run("dpkg-deb", "--field", package, "Depends").stdout)
    symbols = machine.run("readelf", "--version-info", BUILD / "bin/dlrun").stdout
    assert name == "libc6"
    for version in set(re.findall(r"GLIBC_([\d.]+)", symbols)):
        machine.run("dpkg", "--compare-versions", version, "le", needed)
    listing = machine.run("dpkg-deb", "--contents", package).stdout.splitlines()
    assert {line.split()[1] for line in listing} == {"root/root"}

    root = machine.directory / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--log={os.devnull}", "--force-depends,not-root,script-chrootless,bad-path"]
    machine.run(*dpkg, "--install", package)
    assert_works(machine, root / "usr")
    machine.run("/usr/bin/python3", "-c", "import dlrun", env={"PYTHONPATH": root / "usr/lib/python3/dist-packages"})
    machine.run(*dpkg, "--purge", "dlrun")
    assert not (root / "usr").exists()


def test_the_wheel(machine):
    package = make(machine, "wheel")
    assert f"-py3-none-linux_{os.uname().machine}.whl" in package.name
    prefix, pip = new_environment(machine)
    before = files_under(prefix)
    machine.run(*pip, "install", "--no-index", package, timeout=BUILD_TIMEOUT)
    assert_environment_works(machine, prefix)
    machine.run(*pip, "uninstall", "--yes", "dlrun", timeout=BUILD_TIMEOUT)
    assert files_under(prefix) == before


def test_pip_configures_a_build_of_its_own(machine):
    """from_source.py compiles it too. No two of GCC's precompiled headers are alike, so ccache may have nothing."""
    settings = [f"build-dir={machine.directory}/b", "build.targets=dlrun_python", "install.components=none"]
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, *(f"--config-settings={it}" for it in settings)]
    machine.run(*pip, env=build_variables(machine), timeout=BUILD_TIMEOUT)
    assert "build bin/dlrun:" in (machine.directory / "b/build.ninja").read_text()


def test_the_client_installs_alone(machine):
    prefix, pip = new_environment(machine)
    machine.run(*pip, "install", ROOT / "env/python", env=build_variables(machine), timeout=BUILD_TIMEOUT)
    assert machine.run(prefix / "bin/python", "-c", "import dlrun; print(dlrun.current().rank)").stdout == "0\n"
    assert not (prefix / "bin/dlrun").exists()


@pytest.mark.parametrize("name", ["bin/dlrun", "lib/libdlrun.so.1"])
def test_a_binary_that_needs_more_than_libc_is_not_packaged(machine, name):
    machine.write(f"staged/{name}", "")
    source = machine.write("main.c", "int main(void) { return 0; }")
    machine.run("cc", source, "-Wl,--no-as-needed", "-luv", "-o", f"staged/{name}")
    finish = ["cmake", f"-DCPACK_TEMPORARY_DIRECTORY={machine.directory}/staged", "-P", ROOT / "packaging/Finish.cmake"]
    assert "libuv.so" in machine.run(*finish, env={"PATH": os.environ["PATH"]}, status=1).stderr
