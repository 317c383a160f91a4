"""The write guards, where a temporary file is renamed by a raw system call, as safetensors does it."""

import os
import platform
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.guards import Job, in_turn
from support.paths import BUILD, FRAMEWORK_PREFIXES

RAW_SAVER = BUILD / "tests" / "guarded_raw_saver"


def numbers(version):
    return [int(it) for it in re.findall(r"\d+", version)[:2]]


needs_dispatch = pytest.mark.skipif(
    platform.machine() != "x86_64"
    or numbers(platform.release()) < [5, 11]
    or numbers(os.confstr("CS_GNU_LIBC_VERSION")) < [2, 34],
    reason="raw system calls cannot be followed here",
)


@needs_dispatch
@pytest.mark.parametrize("flag", ["--writer-only=out", "--writer-only=*.safetensors", "--audit-writes"])
def test_safetensors_is_guarded(dlrun, flag):
    prefix = FRAMEWORK_PREFIXES["frameworks"]
    if not (prefix / "recipe").exists():
        pytest.skip("safetensors is not set up: run ./dev setup")
    script = """
import os, numpy, safetensors.numpy as tensors
rank = int(os.environ["RANK"])
os.makedirs("out", exist_ok=True)
tensors.save_file({"x": numpy.full(8, 48 + rank, "uint8")}, "out/m.safetensors")
assert tensors.load_file("out/m.safetensors")["x"][0] == 48 + rank"""
    dlrun.write("save.py", script)
    job = Job(dlrun, flag, *in_turn(*((rank, f"{prefix}/bin/python save.py") for rank in (0, 1))))
    assert os.listdir(job.root / "out") == ["m.safetensors"]
    assert not re.search("warning|matched nothing", job.stderr)
    if flag == "--audit-writes":
        assert job.conflicts["out/m.safetensors"]["operations"] == {"replace": [0, 1]}
    else:
        assert (job.root / "out/m.safetensors").read_bytes().endswith(b"0" * 8)
        assert job.private_file(1, "out/m.safetensors").read_bytes().endswith(b"1" * 8)


@needs_dispatch
@pytest.mark.parametrize("pattern", ["out", "model"])
@pytest.mark.parametrize(
    "circumstances",
    ["children", "link closed", "blocked-before", "blocked-during libc", "handled-before", "handled-during",
     "signal-during", "old-kernel libc"],
)  # fmt: skip
def test_the_raw_rename_of_a_temporary_is_diverted(dlrun, pattern, circumstances):
    job = Job(dlrun, f"--writer-only={pattern}", *in_turn(*((rank, f"{RAW_SAVER} {circumstances}") for rank in (0, 1))))
    assert {path.name: path.read_text() for path in (job.root / "out").iterdir()} == {"model": "0"}
    assert job.private_file(1, "out/model").read_text() == "1"
    assert "warning" not in job.stderr


def test_sigsys_still_kills_a_watched_thread(dlrun):
    dlrun.run("-n1", "--audit-writes", "sh", "-c", f"ulimit -c 0; exec {RAW_SAVER} killed", status=128 + signal.SIGSYS)


@pytest.mark.parametrize("circumstance", ["old-kernel", "raw-mask"])
def test_a_raw_rename_that_cannot_be_followed_works_and_is_named_once(dlrun, circumstance):
    program = in_turn(*((rank, f"{RAW_SAVER} {circumstance}") for rank in (1, 0, 2, 3)))
    job = Job(dlrun, "-q", "--audit-writes", "--writer-only=out", *program)
    assert job.stderr.count("warning") == job.stderr.count("--writer-only could not divert 'out/model'") == 1
    assert job.conflicts["out/model"]["ranks"] == [0, 1, 2, 3]
    assert os.listdir(job.root / "out") == ["model"]


def test_a_program_whose_signals_a_sanitizer_handles_is_not_watched(dlrun):
    library = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(library).is_absolute():
        pytest.skip("the compiler has no shared AddressSanitizer")
    command = f"ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$LD_PRELOAD:{library} {RAW_SAVER}"
    assert "could not divert 'out/model'" in Job(dlrun, "--writer-only=out", *in_turn((1, command))).stderr


def test_a_temporary_that_is_lost_from_sight_is_named(dlrun):
    job = Job(dlrun, "--audit-writes", *in_turn((1, f"{RAW_SAVER} old-kernel closed")))
    assert "if a raw system call renames the temporary file 'out/.tmpRank01'" in job.stderr
