"""PyTorch's store as dlrun hosts it, called by PyTorch."""

import os
import signal
import socket
from pathlib import Path

import pytest

from support.store import PYTHON_PROGRAMS, WITH_CLIENT

# Pythons with older releases of PyTorch. The default is Debian's, with 1.13.
OLD_PYTHONS = os.environ.get("DLRUN_OLD_TORCH_PYTHONS", "/usr/bin/python3").split(":")

GROUP_AND_STORE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, total = dist.get_rank(), torch.ones(1)
dist.all_reduce(total)
dist.all_reduce(total, group=dist.new_group([0, 1]))

store = dist.PrefixStore(str(rank), dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
store.set("key", "one")
assert store.compare_set("key", "one", "two") == b"two"
assert store.add("count", 5) == 5
assert store.delete_key("key") and not store.delete_key("key")
if hasattr(store, "append"):
    store.append("count", "0")
    store.multi_set(["a", "b"], ["1", "2"])
    assert store.multi_get(["a", "count"]) == [b"1", b"50"]
if hasattr(store, "queue_pop"):
    queue = dist.distributed_c10d._get_default_store()
    assert queue.queue_push("jobs", "job") is None if rank else queue.queue_pop("jobs") == b"job"
dist.barrier()
print(int(total), torch.__version__)
dist.destroy_process_group()
"""


def test_the_same_random_operations_as_on_pytorchs_own_server(dlrun, torch_env):
    seed, size = os.environ.get("DLRUN_STORE_SEED", 1), os.environ.get("DLRUN_STORE_OPERATIONS", 4000)
    done = dlrun.run(PYTHON_PROGRAMS / "store_differential.py", seed, size, env=torch_env | WITH_CLIENT, timeout=600)
    calls, woken = map(int, done.stdout.split())
    assert calls == int(size)
    assert woken > calls / 200
    assert "dlrun:" not in done.stderr


@pytest.mark.parametrize("python", OLD_PYTHONS)
def test_the_old_dialects(dlrun, python):
    finder = "import torch; exit(torch.__version__ >= '2.2')"
    if not Path(python).exists() or dlrun.run(python, "-c", finder, status=None).status:
        pytest.skip(f"{python} has no PyTorch before 2.2, such as Debian 12's python3-torch")
    done = dlrun.run("-n2", dlrun.write("worker.py", GROUP_AND_STORE), env={"PYTHON_EXEC": python})
    print(done.stdout)
    assert [line.split()[0] for line in done.lines] == ["4", "4"]
    assert done.stderr.count("dlrun:") == done.stderr.count("dlrun: this PyTorch has no flight recorder")


def test_the_current_dialect_and_a_second_init_process_group_without_hooks(dlrun, torch_env):
    again = 'input() if rank == 0 else signal.pause()\ndist.init_process_group("gloo")\nsignal.pause()\n'
    job = dlrun.start(
        "-n2", "--no-hooks", dlrun.write("worker.py", "import signal\n" + GROUP_AND_STORE + again), env=torch_env
    )
    job.wait_for("^4 ", count=2)
    assert "dlrun:" not in job.stderr
    job.write("\n")
    job.wait_for("^dlrun: init_process_group was called again.*\ndlrun: hint: dlrun's hooks", stream="stderr")
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)


def test_a_script_with_its_own_port_and_no_hooks_gets_a_hint_that_works(dlrun, torch_env):
    script = """import os, socket, torch.distributed as dist
reserved = socket.socket()
reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
reserved.bind(("", 0))
os.environ['MASTER_PORT'] = str(reserved.getsockname()[1])
dist.init_process_group("gloo")
dist.destroy_process_group()
"""
    options = {"env": torch_env | {"DLRUN_STORE_HINT_AFTER": "100ms"}}
    job = dlrun.start("--no-hooks", dlrun.write("own.py", script).name, **options)
    job.wait_for(
        "no rank has called .* line 5 of 'own.py' is .*MASTER_PORT.*\n.*hint: .*--store rank0", stream="stderr"
    )
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)
    assert "dlrun:" not in dlrun.run("--no-hooks", "--store", "rank0", "own.py", **options).stderr


# Mapping a file of that name passes for having imported PyTorch.
AS_IF_TORCH = "import mmap, sys; file = open('libtorch.so', 'r+b'); map = mmap.mmap(file.fileno(), 0); sys.stdin.read()"


@pytest.mark.parametrize(
    ("command", "sign"),
    [
        (["env", "MASTER_PORT=1", "PYTHONPATH=", "LD_PRELOAD=", "python", "idle.py"], "a worker has 'MASTER_PORT=1'"),
        (
            ["python", "-I", "idle.py", "--dist-url", "tcp://localhost:1"],
            "a worker has the argument 'tcp://localhost:1'",
        ),
    ],
)
def test_other_signs_of_an_address_of_its_own(dlrun, command, sign):
    dlrun.write("libtorch.so", "x")
    dlrun.write("idle.py", AS_IF_TORCH + "\n# os.environ['MASTER_PORT'] = '1'\nassert os.environ['MASTER_PORT'] == 1")
    job = dlrun.start(*command, env={"DLRUN_STORE_HINT_AFTER": "20ms"})
    job.wait_for(f"{sign}\n.*hint: .*without -I.*PYTHONPATH=DIR", stream="stderr")
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)


def test_a_worker_with_hooks_is_no_sign(dlrun):
    dlrun.write("libtorch.so", "x")
    dlrun.write("idle.py", AS_IF_TORCH.replace("sys.stdin.read()", "print(flush=True); sys.stdin.read()"))
    script = "cat | python idle.py tcp://localhost:1 | { read _; sleep 600 | python -I idle.py tcp://localhost:2; }"
    job = dlrun.start("sh", "-c", script, env={"DLRUN_STORE_HINT_AFTER": "20ms"})
    job.wait_for("no rank has called", stream="stderr")
    job.send_signal(signal.SIGTERM)
    assert "tcp://localhost:2" in job.wait(-signal.SIGTERM).stderr


def test_lines_that_still_lead_to_the_store_are_no_sign(dlrun):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    dlrun.write("libtorch.so", "x")
    script = f"""{AS_IF_TORCH}
os.environ["MASTER_ADDR"] = "localhost"
os.environ["MASTER_PORT"] = "{port}"
os.environ["MASTER_PORT"] = os.getenv("MASTER_PORT", "1")
init_process_group(init_method="tcp://127.0.0.1:{port}")
os.environ["MASTER_PORT"] = "{port}0"
"""
    dlrun.write("idle.py", script)
    job = dlrun.start("--no-hooks", f"--master-port={port}", "idle.py", env={"DLRUN_STORE_HINT_AFTER": "20ms"})
    job.wait_for("no rank has called", stream="stderr")
    job.send_signal(signal.SIGTERM)
    assert "line 6 of 'idle.py'" in job.wait(-signal.SIGTERM).stderr
