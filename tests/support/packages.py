"""Making packages without a network or a second compilation, and judging what they install."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from support.clients import example_weights
from support.main_job import run_main_job
from support.mpi import OPEN_MPI, world
from support.paths import BUILD, EXAMPLES, WHEELHOUSE

BUILD_TIMEOUT = 1200  # Enough even if ccache has nothing.


def portable_package(suffix):
    """The ".whl", ".tar.gz" or ".deb" for glibc 2.28 that ./dev package or ./dev test-packages has made last."""
    found = list(BUILD.glob(f"portable/dist/*{suffix}"))
    if not found:
        pytest.skip(f"there is no portable {suffix}: run ./dev package")
    return found[0]


def new_environment(machine):
    """An empty virtual environment's prefix, and the words that run pip for it."""
    prefix = machine.directory / "my env"
    machine.run(sys.executable, "-m", "venv", "--without-pip", prefix)
    return prefix, [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]


def build_variables(machine):
    """pip finds its build backends on disk, and ccache is read but, as this may be root, not written."""
    if not WHEELHOUSE.exists():
        pytest.skip("pip's build backends are not set up: run ./dev setup")
    cache = subprocess.run(["ccache", "-k", "cache_dir"], capture_output=True, text=True, check=True).stdout.strip()
    return {
        "PATH": os.environ["PATH"],
        "PYTHON": sys.executable,
        "TMPDIR": machine.directory,
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": WHEELHOUSE,
        "CCACHE_DIR": cache,
        "CCACHE_TEMPDIR": machine.directory,
        "CCACHE_READONLY": 1,
        "CCACHE_NOSTATS": 1,
    }


def install_plainly(machine, prefix):
    """cmake --install. With a component named, it leaves the record of the developer's own installation alone."""
    machine.run(shutil.which("cmake"), "--install", BUILD, "--component=Unspecified", "--prefix", prefix)
    return prefix


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def _in_any_build(name):
    return re.sub(r"Config-\w+", "Config-TYPE", re.sub("^lib64/", "lib/", name))


def assert_works(machine, prefix, python="/usr/bin/python3", without=()):
    """It has all that cmake --install gives but `without`, and runs Python, MPI and C jobs by itself."""
    plain = install_plainly(machine, machine.directory / "plain")
    wanted, found = (set(map(_in_any_build, files_under(tree))) for tree in [plain, prefix])
    assert wanted - found == set(without)
    needed = re.findall(r"\(NEEDED\).*\[([a-z]+)", machine.run("readelf", "--dynamic", prefix / "bin/dlrun").stdout)
    assert {"libc"} <= set(needed) <= {"libc", "libm", "libpthread", "libdl", "librt", "ld"}

    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    prefixes = run_main_job(machine, "dlrun", "--simulate", "-N2", "-g4", ranks=8, python=python, env=env)
    assert prefixes == {"sim0": prefix, "sim1": prefix}
    assert machine.run("dlrun", "-n2", OPEN_MPI, env=env).lines == world(2)
    assert machine.run("dlrun-out", "verify", "run", env=env).stdout

    [package] = {path.resolve() for path in prefix.glob("lib*/pkgconfig/dlrun.pc")}
    flags = machine.run("pkg-config", "--cflags", "--libs", "dlrun", env={"PKG_CONFIG_PATH": package.parent}).stdout
    machine.run("cc", EXAMPLES / "checkpoint.c", *shlex.split(flags), "-o", "example")
    assert machine.run("dlrun", "-n2", "--output-dir=c", "./example", 3, env=env).lines[:2] == example_weights(2, 3)


def assert_environment_works(machine, prefix, without=()):
    """The same of a virtual environment, whose Python also has the package outside a job."""
    python = prefix / "bin/python"
    assert_works(machine, prefix, python, without)
    source = "import dlrun, importlib.metadata as m; print(dlrun.__file__, m.version('dlrun'))"
    where, version = machine.run(python, "-c", source).stdout.rsplit(maxsplit=1)
    assert re.fullmatch(rf"{re.escape(str(prefix))}/lib/python[\d.]+/site-packages/dlrun/__init__.py", where)
    assert machine.run(prefix / "bin/dlrun", "--version").stdout == f"dlrun {version}\n"
    # The environment is not activated, so the module must find the program by its own place.
    torchrun = ["-m", "dlrun", "--nproc-per-node=1", "--no-python", "sh", "-c", "readlink /proc/$PPID/exe"]
    assert machine.run(python, *torchrun, env={"PATH": "/usr/bin:/bin"}).lines == [f"{prefix}/bin/dlrun"]
