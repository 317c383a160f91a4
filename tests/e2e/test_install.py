"""`cmake --install` gives a prefix that works by itself."""

import re
import shlex
import shutil

import pytest

from support import BUILD, EXAMPLES, ROOT
from support.clients import example_weights
from support.layouts import SIMULATED
from support.main_job import run_main_job
from support.nccl import toolkit
from support.packages import install_plainly


@pytest.fixture
def prefix(machine):
    """Installed in one place and then moved, as a user without root may do."""
    return install_plainly(machine, machine.directory / "first").rename(machine.directory / "my prefix")


def test_the_installed_dlrun_runs_the_main_job_with_its_own_files(machine, prefix):
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    found = run_main_job(machine, "dlrun", "--simulate", "-N2", "-g4", ranks=8, env=env)
    assert found == {"sim0": prefix, "sim1": prefix}


def test_workers_import_the_package_from_a_prefix_that_pythonpath_cannot_name(machine, prefix):
    prefix = prefix.rename(machine.directory / "a:b")
    source = "import dlrun, os; print(os.path.realpath(dlrun.__file__))"
    done = machine.run(prefix / "bin/dlrun", "python", "-c", source)
    assert done.lines == [f"{prefix}/share/dlrun/python/dlrun/__init__.py"]


def test_every_program_of_the_build_is_installed(prefix):
    assert {path.name for path in (prefix / "bin").iterdir()} == {path.name for path in BUILD.glob("bin/dlrun*")}


def test_the_man_page_is_installed_and_renders(machine, prefix):
    page = machine.run("mandoc", "-T", "ascii", "-W", "warning", prefix / "share/man/man1/dlrun.1").stdout
    text = re.sub(".\b", "", page)  # Bold is a letter, a backspace and the letter again.
    assert text.startswith("DLRUN(1)")
    assert "--hostfile" in text


@pytest.mark.parametrize("page", ["man1/dlrun-ctl.1", "man1/dlrun-out.1", "man3/dlrun.3", "man7/dlrun-slurm.7"])
def test_the_other_man_pages_are_installed(machine, prefix, page):
    assert machine.run("mandoc", "-T", "lint", "-W", "warning", prefix / "share/man" / page).stdout == ""


def test_the_completions_are_where_the_shells_look(prefix):
    for program in ["dlrun", "dlrun-out", "dlrun-ctl"]:
        assert "complete -F" in (prefix / "share/bash-completion/completions" / program).read_text()
    assert (prefix / "share/zsh/site-functions/_dlrun").read_text().startswith("#compdef dlrun dlrun-out dlrun-ctl\n")


def test_the_library_exports_what_its_header_declares_and_its_manual_describes(machine, prefix):
    headers = "".join(path.read_text() for path in prefix.glob("include/dlrun/*.h"))
    declared = set(re.findall(r"^DLRUN_API .*?(dlrun_\w+)\(", headers, re.M))
    inline = set(re.findall(r"^static inline dlrun_status (dlrun_\w+)\(", headers, re.M))
    [library] = prefix.glob("lib*/**/libdlrun.so.1")
    symbols = machine.run("nm", "--dynamic", "--defined-only", library).stdout
    assert set(re.findall(r"^\w+ [^A] ([^@\s]+)", symbols, re.M)) == declared
    described = re.findall(r"^\.Fn (dlrun_\w+)", (prefix / "share/man/man3/dlrun.3").read_text(), re.M)
    assert set(described) == declared | inline


def test_the_clients_need_only_the_c_library(machine, prefix):
    for binary in [prefix / "bin/dlrun-out", prefix / "bin/dlrun-ctl", *prefix.glob("lib*/**/libdlrun.so.1")]:
        needed = re.findall(r"\(NEEDED\).*\[([a-z]+)", machine.run("readelf", "--dynamic", binary).stdout)
        assert {"libc"} <= set(needed) <= {"libc", "libm", "libpthread", "libdl", "ld"}


def test_randomness_does_not_come_from_libsodium(machine):
    """conda-forge's keeps a descriptor for it, which a forked agent closes."""
    wanted = machine.run("nm", "--undefined-only", *BUILD.glob("[sel]*/**/libdlrun_*.a")).stdout
    assert "crypto_generichash" in wanted
    assert not re.findall(r"randombytes\w*|crypto_\w+_(?:keygen|(?<!seed_)keypair|seal)", wanted)


def assert_example_works(machine, prefix, program):
    done = machine.run(prefix / "bin/dlrun", "-n2", "--output-dir=run", program, 3)
    assert done.lines[:2] == example_weights(2, 3)
    assert str(prefix) in machine.run("ldd", program).stdout


def test_a_c_program_builds_with_pkg_config(machine, prefix):
    [package] = prefix.glob("lib*/**/dlrun.pc")
    flags = machine.run("pkg-config", "--cflags", "--libs", "dlrun", env={"PKG_CONFIG_PATH": package.parent}).stdout
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    machine.run("cc", *strict, EXAMPLES / "checkpoint.c", *shlex.split(flags), "-o", "example")
    assert_example_works(machine, prefix, "./example")


def test_a_c_program_builds_with_cmake(machine, prefix):
    machine.write(
        "CMakeLists.txt",
        f"""cmake_minimum_required(VERSION 3.16)
        project(example C)
        find_package(dlrun 0.1 REQUIRED)
        add_executable(example "{EXAMPLES}/checkpoint.c")
        target_link_libraries(example PRIVATE dlrun::dlrun)""",
    )
    machine.run(shutil.which("cmake"), "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
    machine.run(shutil.which("cmake"), "--build", "build")
    assert_example_works(machine, prefix, "build/example")


def test_the_cuda_example_builds_and_says_when_it_has_no_gpu(machine, prefix):
    nvcc, include, library = toolkit()
    found = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DNCCL_INCLUDE_DIR={include}", f"-DNCCL_LIBRARY={library}"]
    cmake = shutil.which("cmake")
    machine.run(
        cmake, "-GNinja", "-Bbuild", EXAMPLES / "allreduce", f"-DCMAKE_PREFIX_PATH={prefix}", *found, timeout=180
    )
    machine.run(cmake, "--build", "build", timeout=180)
    hidden = ["env", "CUDA_VISIBLE_DEVICES="]
    done = machine.run(prefix / "bin/dlrun", *SIMULATED.flags, *hidden, "build/allreduce", status=1)
    assert re.search(r"^allreduce: rank 0 on sim0: cudaSetDevice\(0\) failed: .*; 3 other ranks", done.stderr, re.M)
    assert "hint: the node needs a free GPU" in done.stderr


def test_dlrun_needs_neither_cuda_nor_nccl(machine):
    """A second build would take minutes, so this configures without them, and looks at what this build used."""
    configured = machine.run(shutil.which("cmake"), "-GNinja", "-Bb", ROOT, "-DDLRUN_TEST_WITH_CUDA=OFF", timeout=180)
    assert "CUDA with NCCL: not found" in configured.stdout
    assert (machine.directory / "b/env/nccl/cmake_install.cmake").exists()

    ninja = [shutil.which("ninja"), "-C", BUILD, "-t"]
    commands = machine.run(*ninja, "commands", "dlrun", "libdlrun").stdout
    objects = re.findall(r" -o (\S+\.o) ", commands)
    assert any(name.endswith("nccl.dir/bootstrap.cpp.o") for name in objects)
    headers = machine.run(*ninja, "deps", *objects).stdout
    assert "dlrun/nccl_bootstrap.h" in headers
    assert not re.findall(r"/(?:cuda|cuda_runtime\w*|nccl|nvml)\.h$", headers, re.M)
    assert not re.findall(r"(?:/lib|-l)(?:cuda|nccl|nvidia)\S*", commands)
