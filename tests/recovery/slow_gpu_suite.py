"""The Trainer parts of ./dev test-gpu with the real Transformers, over Gloo in place of NCCL."""

from support import BUILD, ROOT
from support.gpus import LIBRARIES, Driver, Gpu
from support.nccl import PROGRAMS
from support.paths import FRAMEWORK_PREFIXES


def test_the_trainer_parts_pass_over_gloo(machine):
    env = Driver(machine, [Gpu(0xA0)]).env | {
        "LD_LIBRARY_PATH": f"{PROGRAMS / 'driver'}:{LIBRARIES}",
        "PYTHONDONTWRITEBYTECODE": 1,
        "PYTHON_EXEC": FRAMEWORK_PREFIXES["transformers"] / "bin/python",
    }
    argv = [ROOT / "tests/gpu/run.py", f"--build={BUILD}", "--backend=gloo", "Trainer"]
    assert machine.run("python", *argv, env=env, timeout=900).stdout.endswith("3 passed, 0 failed, 0 not run\n")
