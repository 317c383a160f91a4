"""What ./dev package makes, here and in a root file system with glibc 2.28. Only ./dev test-packages runs these."""

import json
import os
import shutil

import pytest

from support import EXAMPLES
from support.clients import example_weights
from support.command import Machine
from support.main_job import run_main_job
from support.packages import assert_environment_works, new_environment, portable_package
from support.paths import CACHE

ARCHITECTURE = os.uname().machine
OLD_SYSTEM, CONDA_MPI = CACHE / "old-system", CACHE / "conda-mpi"


@pytest.fixture
def old(machine):
    """Runs commands in a root file system that has only conda-forge's sysroot, Python 3.8, a shell and Open MPI."""
    sysroot = OLD_SYSTEM / f"{ARCHITECTURE}-conda-linux-gnu/sysroot"
    words = [OLD_SYSTEM / "bin/bwrap", "--unshare-net", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    words += ["--ro-bind", sysroot / "lib64", "/lib64", "--symlink", "lib64", "/lib"]
    for folder in [OLD_SYSTEM, CONDA_MPI, "/etc/passwd", "/sys"]:
        words += ["--ro-bind", folder, folder]
    for folder in ["/bin", "/usr/bin"]:
        words += ["--symlink", OLD_SYSTEM / "bin", folder]
    machine.state.mkdir()
    for folder in [machine.directory, machine.state]:
        words += ["--bind", folder, folder]
    inside = Machine(machine.directory, words)
    assert inside.run("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))").stdout == "glibc 2.28\n"
    return inside


def install_wheel(old):
    wheel = shutil.copy(portable_package(".whl"), old.directory)
    old.run("python", "-m", "venv", "env")
    old.run("env/bin/pip", "install", "--no-index", wheel)
    return old.directory / "env"


def unpack_tarball(old):
    shutil.unpack_archive(portable_package(".tar.gz"), old.directory / "unpacked", filter="data")
    [prefix] = (old.directory / "unpacked").iterdir()
    return prefix


@pytest.mark.parametrize("install", [install_wheel, unpack_tarball], ids=["wheel", "tarball"])
def test_every_part_runs_on_glibc_2_28(machine, old, install):
    prefix = install(old)
    env = {"PATH": f"{prefix}/bin:/bin"}
    prefixes = run_main_job(old, "dlrun", "--simulate", "-N2", "-g2", ranks=4, python="python", env=env)
    assert prefixes == {"sim0": prefix, "sim1": prefix}
    assert json.loads(old.run("dlrun-ctl", "report", "--json", env=env).stdout)["status"] == "ok"

    # Without PYTHONPATH, only libdlrun-hooks.so can lead Python to the hooks.
    hooked = ["env", "-u", "PYTHONPATH", "python", "-c", "import _dlrun_hooks; print(_dlrun_hooks.__file__)"]
    assert old.run("dlrun", *hooked, env=env).stdout.startswith(f"{prefix}/share/dlrun/hooks/")

    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ldlrun"]
    machine.run(CACHE / "portable/bin/cc", EXAMPLES / "checkpoint.c", *flags, "-o", "example")
    assert old.run("dlrun", "-n2", "--output-dir=c", "./example", 3, env=env).lines[:2] == example_weights(2, 3)

    # The only libpmix is in the workers' own environment, which is not activated.
    assert "libpmix.so.2" in old.run("dlrun-pmix", "--version", env=env, status=126).stderr
    summing = "from mpi4py.MPI import COMM_WORLD as world; print(world.allreduce(world.rank + 1))"
    assert old.run("dlrun", "-n2", CONDA_MPI / "bin/python", "-c", summing, env=env).lines == ["3", "3"]

    licences = {path.parent.name for path in prefix.glob("share/doc/dlrun/licenses/*/*")}
    assert licences == {"cli11", "fmt", "gcc", "libsodium", "libuv", "nlohmann_json"}


def test_the_wheel_passes_auditwheel_and_works_on_this_system(machine):
    wheel, tag = portable_package(".whl"), f"manylinux_2_28_{ARCHITECTURE}"
    assert wheel.name.endswith(f"-py3-none-{tag}.whl")
    assert f'"{tag}"' in machine.run(CACHE / "auditwheel/bin/auditwheel", "show", wheel).stdout
    prefix, pip = new_environment(machine)
    machine.run(*pip, "install", "--no-index", wheel)
    assert_environment_works(machine, prefix, without=["bin/dlrun-slurm-info"])
    binaries = [*prefix.glob("bin/dlrun*"), *prefix.glob("lib/libdlrun*")]
    assert "PATH)" not in machine.run("readelf", "--dynamic", *binaries).stdout  # Neither RPATH nor RUNPATH.


def test_the_deb_asks_for_no_newer_glibc(machine):
    assert machine.run("dpkg-deb", "--field", portable_package(".deb"), "Depends").stdout == "libc6 (>= 2.28)\n"
