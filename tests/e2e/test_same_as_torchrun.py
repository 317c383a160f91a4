"""The same command lines go to the real torchrun and to dlrun, and the workers must see the same."""

import json
import re
import shlex
import socket
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support import DLRUN
from support.command import Machine
from support.layouts import NO_GPUS
from support.scripts import PACKAGE_PATH

WORKER = """
import json, os, sys
rank = os.environ["RANK"]
seen = {"argv": sys.argv[1:], "command": sys.orig_argv[1:], "python": os.path.realpath(sys.executable),
        "name": __name__, "env": dict(os.environ)}
with open(f"seen{rank}.json", "w") as file:
    json.dump(seen, file)
if error_file := os.environ["TORCHELASTIC_ERROR_FILE"]:
    with open(error_file, "w") as file:
        file.write("{}")
for name in ("stdout", "stderr"):
    getattr(sys, name).write(f"WORKER {rank} {name} apple\\nWORKER {rank} {name} a,b\\nWORKER {rank} {name} pear\\n")
"""


@dataclass
class Case:
    line: str  # Of each node, with {node} and {port}.
    env: dict[str, str] = field(default_factory=dict)
    nodes: int = 1
    module: str | None = None  # Of dlrun's package; None for the program.
    fails: bool = False
    unlike: tuple[str, ...] = ()  # The beginnings of the names of logs that only dlrun writes.

    def words(self, node, port):
        return shlex.split(self.line.replace("{node}", str(node)).replace("{port}", str(port)))


CASES = {
    "underscores": Case("--nproc_per_node=2 w.py --lr 1 '' 'a b' --nnodes 7"),
    "standalone": Case("--standalone --role trainer --max_restarts 3 --monitor-interval 0.05 w.py"),
    "prefixes": Case("--nnode=1:1 --nproc_per 2 --stand --rol=r --max-r 1 --start-m fork w.py"),
    "static": Case("--nnodes 1 --master_addr 127.0.0.1 --master_port {port} --rdzv_id job7 w.py"),
    "c10d": Case("--rdzv-backend=c10d --rdzv-endpoint=localhost:0 --rdzv-id=9 --rdzv-conf join_timeout=99 w.py"),
    "two nodes": Case(
        "--nnodes 2 --node_rank {node} --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port} -t 1 w.py",
        nodes=2,
    ),
    "cpu": Case("--nproc-per-node cpu w.py"),
    "auto": Case("--standalone --nproc-per-node auto w.py", {"OMP_NUM_THREADS": "5"}),
    "variables": Case(
        "--role flag w.py",
        {"PET_NPROC_PER_NODE": "2", "PET_ROLE": "variable", "PET_STANDALONE": "1", "PET_MODULE": "0", "PET_TEE": "2"},
    ),
    "macros": Case(
        "--standalone --nproc-per-node 2 w.py 'a${local_rank}' '$local_rank.' '$local_ranks' '$$local_rank'"
    ),
    "module": Case("--nproc-per-node 2 -m w x"),
    "module switch": Case("-m --nproc-per-node 2 w x"),
    "no suffix": Case("--standalone bare x"),
    "folder": Case("--standalone package x"),
    "no python": Case("--nproc-per-node 2 --no_python python w.py '${local_rank}'"),
    "signals": Case("--signals-to-handle SIGTERM,SIGUSR1 --shutdown-timeout 5 w.py"),
    "virtual": Case(
        "--standalone --nproc-per-node 2 --virtual-local-rank w.py '${local_rank}'", {"CUDA_VISIBLE_DEVICES": "4,5"}
    ),
    "error file": Case("--standalone --nproc-per-node 2 --log-dir logs w.py", unlike=("rank",)),
    "no logs": Case("--log-dir /dev/null -r 3 w.py"),
    "redirects": Case("--nproc-per-node 3 --log_dir logs -r 0:1,1:2 -t 1:1,2:3 --role x w.py"),
    "filter": Case("--nproc-per-node 3 --log-dir logs --tee 1 --local_ranks_filter 0,2 w.py"),
    "duplicates": Case(
        "--nproc-per-node 2 --log-dir logs -t3 --local-ranks-filter 1 "
        "--duplicate-stdout-filters apple,a,,b --duplicate_stderr_filters pear w.py"
    ),
    "template": Case(
        "--nproc-per-node 2 --tee 3 w.py",
        {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "<${role_name}|$local_rank|${rank}|$other> "},
    ),
    "python -m": Case("--nproc-per-node 2 --log-dir logs bare '${local_rank}'", module="dlrun"),
    "launch": Case("--nproc_per_node 2 w.py x", module="dlrun.launch"),
    "launch with env": Case("--nproc_per_node 2 --use_env w.py x", module="dlrun.launch"),
    "launch without python": Case("--no-python python w.py", module="dlrun.launch", fails=True),
    "module without python": Case("--no-python -m w", fails=True),
    "bad range": Case("--nnodes 3:2 w.py", fails=True),
    "bad streams": Case("-r 4 w.py", fails=True),
    "no gpu": Case("--nproc-per-node gpu w.py", fails=True),
}


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def furnish(directory):
    (directory / "package").mkdir(parents=True)
    for name in ("w.py", "bare", "package/__main__.py"):
        (directory / name).write_text(WORKER)
    return directory


def observe(directory, stdout, stderr, port):
    """What does not depend on the place, the port or chance."""

    def settle(text):
        text = text.replace(str(directory), "")
        # Since 2.16, torchrun leaves a relative --log-dir as it is.
        return re.sub(r"/?logs/[^/]+/attempt", "logs/RUN/attempt", text)

    def lines(text):
        return sorted(line for line in text.splitlines() if "WORKER" in line)

    workers = {path.name: json.loads(settle(path.read_text())) for path in directory.glob("seen*.json")}
    for worker in workers.values():
        env = worker["env"]
        env.pop("DLRUN_SHARE_GROUP", None)  # Each test has its own.
        env["PYTHONPATH"] = env["PYTHONPATH"].removeprefix(f"{PACKAGE_PATH.parent}/hooks:")
        env["MASTER_PORT"] = int(env["MASTER_PORT"]) == port
        env["MASTER_ADDR"] = bool(env["MASTER_ADDR"])
        if env["TORCHELASTIC_RUN_ID"] == "none" or len(env["TORCHELASTIC_RUN_ID"]) > 10:
            env["TORCHELASTIC_RUN_ID"] = "made up"
        if "RUN" not in env["TORCHELASTIC_ERROR_FILE"]:
            env["TORCHELASTIC_ERROR_FILE"] = Path(env["TORCHELASTIC_ERROR_FILE"]).name
    logs = {settle(str(path)): lines(path.read_text()) for path in directory.glob("logs/**/*") if path.is_file()}
    return {"workers": workers, "stdout": lines(stdout), "stderr": lines(stderr), "logs": logs}


@pytest.fixture(scope="module")
def shared_env(tmp_path_factory, torch_env):
    temporary = tmp_path_factory.mktemp("tmp")
    folders = dict.fromkeys(["TMPDIR", "HOME", "XDG_STATE_HOME"], str(temporary))
    return torch_env | NO_GPUS | folders | {"PYTHONPATH": str(PACKAGE_PATH)}


@pytest.fixture(scope="module")
def under_torchrun(tmp_path_factory, shared_env):
    """What was seen in each case."""
    machine = Machine(tmp_path_factory.mktemp("torchrun"))
    ports = dict(zip(CASES, free_ports(len(CASES)), strict=True))
    entries = []
    for name, case in CASES.items():
        common = {"name": name, "directory": str(furnish(machine.directory / name)), "env": case.env}
        legacy = case.module == "dlrun.launch"
        entries += [common | {"argv": case.words(node, ports[name]), "legacy": legacy} for node in range(case.nodes)]
    machine.write("entries.json", json.dumps(entries))
    driver = Path(__file__).parents[1] / "programs/python/many_torchruns.py"
    statuses = json.loads(machine.run("python", driver, "entries.json", env=shared_env, timeout=300).stdout)
    results = {}
    for entry, status in zip(entries, statuses, strict=True):
        directory = Path(entry["directory"])
        stdout, stderr = ((directory / stream).read_text() for stream in ("stdout", "stderr"))
        assert (status != 0) == CASES[entry["name"]].fails, f"{entry['name']}: {stderr}"
        results[entry["name"]] = observe(directory, stdout, stderr, ports[entry["name"]])
    return results


@pytest.mark.parametrize("name", CASES)
def test_workers_see_the_same(machine, shared_env, under_torchrun, name):
    case, expected = CASES[name], under_torchrun[name]
    directory = furnish(machine.directory)
    (port,) = free_ports(1)
    program = ["python", "-B", "-m", case.module] if case.module else [DLRUN]
    jobs = [machine.start(*program, *case.words(node, port), env=shared_env | case.env) for node in range(case.nodes)]
    for job in jobs:
        job.wait(125 if case.fails else 0)
    actual = observe(directory, "".join(job.stdout for job in jobs), "".join(job.stderr for job in jobs), port)

    assert bool(expected["workers"]) != case.fails
    assert actual["workers"].keys() == expected["workers"].keys()
    for rank, worker in expected["workers"].items():
        # dlrun may set more. Importing PyTorch into torchrun itself sets a few that are not meant for the workers.
        wanted = {
            key: value for key, value in worker["env"].items() if not key.startswith(("KMP_", "__KMP", "TORCHIND"))
        }
        own = actual["workers"][rank]
        assert own | {"env": {key: own["env"].get(key) for key in wanted}} == worker | {"env": wanted}
    assert (actual["stdout"], actual["stderr"]) == (expected["stdout"], expected["stderr"])
    logs = {path: lines for path, lines in actual["logs"].items() if not Path(path).name.startswith(case.unlike)}
    assert logs == expected["logs"]


def test_no_flag_of_torchrun_is_unknown(dlrun, torch_python):
    (source,) = torch_python.parents[1].glob("lib/python3.??/site-packages/torch/distributed/run.py")
    flags = re.findall(r'^        "(--?[a-z][\w-]*)",$', source.read_text(), re.MULTILINE)
    assert len(flags) > 50
    for flag in flags:
        assert re.search("needs a value|no program|does not apply", dlrun.run(flag, status=125).stderr)
