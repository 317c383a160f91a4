"""./dev test-gpu itself, over doubles: it must pass what is right, and fail what is wrong."""

import re
import shutil

import pytest

from support import BUILD, ROOT
from support.gpus import LIBRARIES, Driver, Gpu, split_machine, two_real_cpus
from support.nccl import CUPY_PATH, PROGRAMS, program
from support.topologies import describe

TRAINER_DOUBLE = ROOT / "tests/doubles/trainer.py"
HANG_PARTS = ["hangs and stragglers over NCCL", "healthy pauses over NCCL"]
TRAINER_PARTS = ["Trainer, killed at a step", "Trainer, killed in a save", "Trainer, stopped"]


@pytest.fixture
def suite(machine):
    """Two GPUs, each near one real CPU. It gives the verdict and the detail of each part."""
    variables = Driver(machine, [Gpu(0xA0), Gpu(0xB0)]).env | {
        "LD_LIBRARY_PATH": f"{PROGRAMS / 'driver'}:{LIBRARIES}:{LIBRARIES / 'nccl'}",
        "PYTHONDONTWRITEBYTECODE": 1,
        "HWLOC_THISSYSTEM": 1,
        **describe(machine, split_machine([0xA0], [0xB0])),
    }
    for bus, cpu in zip(["a0", "b0"], two_real_cpus(), strict=True):
        machine.write(f"pci/0000:{bus}:00.0/local_cpulist", f"{cpu}\n")

    def run(*argv, env=None, status=0):
        script = [ROOT / "tests/gpu/run.py", f"--build={BUILD}", "--pci-devices=pci", "--mebibytes=1"]
        output = machine.run("python", *script, *argv, env=variables | (env or {}), status=status).stdout
        found = re.findall(r"^(passed|FAILED|not run) +([^:]+): (.*)$", output, re.MULTILINE)
        return {name: (verdict, detail) for verdict, name, detail in found}

    return run


def test_a_sound_machine_passes_and_what_is_missing_is_named(suite):
    # slow_gpu_faults.py has the rest.
    quick = ["discovery", "binding", "example", "PyTorch", "CuPy", "Check", "Trainer", "over NCCL"]
    parts = suite(*quick, f"--allreduce={program('allreduce_doubled')}", env={"PYTHONPATH": CUPY_PATH})
    others = {name: part for name, part in parts.items() if part[0] != "passed"}
    assert list(others) == ["PyTorch", "PyTorch, 2 simulated nodes", *TRAINER_PARTS, *HANG_PARTS]
    assert others["PyTorch"][0] == "not run"
    assert "has PyTorch with CUDA" in others["PyTorch"][1]
    assert others[TRAINER_PARTS[0]][0] == "not run"
    assert len(parts) == 21


def test_one_gpu_is_enough(suite):
    example = f"--allreduce={program('allreduce_doubled')}"
    parts = suite("discovery", "binding", "example", example, env={"CUDA_VISIBLE_DEVICES": "1", "DOUBLE_GPU": 1})
    assert {verdict for verdict, _ in parts.values()} == {"passed"}
    assert "right on 2 ranks" in parts["CUDA example, 2 simulated nodes"][1]


def test_cores_near_another_gpu_than_the_one_opened_fail(suite):
    verdict, detail = suite("near", env={"DOUBLE_REVERSED": 1}, status=1)["binding, near the GPU"]
    assert verdict == "FAILED"
    assert "are near its GPU 0000:b0:00.0" in detail


def test_a_gpu_that_dlrun_misses_fails(machine, suite):
    Driver(machine, [Gpu(0xA0)])
    assert suite("--", "gpu-bind", status=1)["discovery, --gpu-bind one"][1].startswith("the ranks' GPUs: ")


def test_wrong_sums_fail(suite):
    parts = suite(
        "example", f"--allreduce={program('allreduce_doubled')}", env={"DOUBLE_FAIL": "ncclAllReduce"}, status=1
    )
    assert [verdict for verdict, _ in parts.values()] == ["FAILED"] * 2


@pytest.mark.slow  # The Trainer's double below shows the same complaint.
def test_training_that_falls_back_to_the_cpu_fails(machine, suite, torch_python):
    liar = machine.write("liar", f'#!/bin/sh\n[ "$1" = -c ] || exec "{torch_python}" "$@"\n')
    parts = suite("PyTorch, 2", env={"PYTHON_EXEC": liar, "CUDA_VISIBLE_DEVICES": "0"}, status=1)
    assert list(parts.values()) == [("FAILED", "the ranks' backends: ['gloo', 'gloo'], but expected ['nccl', 'nccl']")]


def trainer_parts(machine, suite, flaw, status):
    python = machine.write("double", f'#!/bin/sh\n[ "$1" = -c ] || exec python {TRAINER_DOUBLE} "{flaw}" "$@"\n')
    return suite("Trainer", env={"PYTHON_EXEC": python, "CUDA_VISIBLE_DEVICES": "0"}, status=status)


def test_a_trainer_that_resumes_passes(machine, suite):
    parts = trainer_parts(machine, suite, "none", status=0)
    assert [parts[name][0] for name in TRAINER_PARTS] == ["passed"] * 3


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [("gloo", "the ranks' backends"), ("begins again", "the step after"), ("drifts", "the ranks' weights")],
)
def test_a_trainer_with_a_flaw_fails(machine, suite, flaw, complaint):
    for verdict, detail in trainer_parts(machine, suite, flaw, status=1).values():
        assert (verdict, detail[: len(complaint)]) == ("FAILED", complaint)


def test_a_machine_without_transformers_is_told_so(machine, suite):
    python = machine.write("torch-only", "#!/bin/sh\ncase $2 in *transformers*) exit 1; esac\n")
    parts = suite("Trainer", env={"PYTHON_EXEC": python}, status=77)
    assert [(verdict, "has no Transformers" in detail) for verdict, detail in parts.values()] == [("not run", True)] * 3


def test_missing_programs_are_not_run(suite):
    parts = suite("example", "affinity", "--build=nowhere", status=77)
    assert [(verdict, "is missing" in detail) for verdict, detail in parts.values()] == [("not run", True)] * 3


def test_dev_says_plainly_that_there_is_no_gpu(machine):
    done = machine.run(ROOT / "dev", "test-gpu", env={"CUDA_VISIBLE_DEVICES": "", "DLRUN_BUILD_DIR": "b"}, status=77)
    assert done.stdout.startswith("This machine has no GPU that CUDA can use, so nothing was tested")
    assert not list(machine.directory.iterdir())


def test_dev_uses_a_copied_build_as_it_is(machine):
    shutil.copytree(BUILD / "bin", machine.directory / "b/bin")
    env = Driver(machine, [Gpu(0xA0), Gpu(0xB0)]).env | {"LD_LIBRARY_PATH": f"{PROGRAMS / 'driver'}:{LIBRARIES}"}
    done = machine.run(ROOT / "dev", "test-gpu", "prefix", env=env | {"DLRUN_BUILD_DIR": "b"})
    assert done.stdout.endswith("1 passed, 0 failed, 0 not run\n")
    assert [path.name for path in (machine.directory / "b").iterdir()] == ["bin"]
