"""Checkpoints under --sync, on nodes that share no disk."""

import shutil

import pytest

from support import wait_until
from support.paths import FRAMEWORK_PREFIXES, LIGHTNING_PREFIX, ROOT, SEARCH_PATH, TORCH_PREFIX
from support.trainer import TRAINING_TIMEOUT, first_steps, steps_of, weights_of


def send_script(laptop, script, environment):
    """Returns the variables with which it runs."""
    prefix = {"": TORCH_PREFIX, "lightning": LIGHTNING_PREFIX, **FRAMEWORK_PREFIXES}[environment]
    if not prefix.exists():
        pytest.skip(f"the environment {prefix.name} is not set up: run ./dev test-slow")
    for name in [f"doc_{script}.py", "small_model.py"]:
        text = (ROOT / "tests/programs/recovery" / name).read_text()
        laptop.write(name, text.replace("devices=2", "devices=1, num_nodes=2"))
    return {"PATH": f"{prefix}/bin:{SEARCH_PATH}", "HF_HUB_OFFLINE": "1"}


# As in PyTorch's tutorials: rank 0 saves one file, all save their shards, and each rank loads what it finds.
PLAIN = """
import os, sys
import torch, torch.distributed as distributed, torch.distributed.checkpoint as dcp

distributed.init_process_group("gloo")
rank = distributed.get_rank()
step = torch.load("snapshot.pt")["a.weight"] if os.path.exists("snapshot.pt") else 0
shards = {f"of{other}": torch.zeros(1) for other in range(2)}
if step and not sys.argv[1:]:
    dcp.load(shards, checkpoint_id=f"shards/{step}")
own = torch.load("own.pt")["a.weight"] if os.path.exists("own.pt") else None
print(rank, "from", step, [int(it) for it in shards.values()], own)
distributed.barrier()
step += 1
dcp.save({f"of{rank}": torch.tensor([10.0 * step + rank])}, checkpoint_id=f"shards/{step}")
torch.save({"a.weight": os.environ["DLRUN_HOST"]}, "own.pt")
if rank == 0:
    torch.save({"a.weight": step}, "snapshot.pt")
distributed.barrier()
os._exit(step == 1)
"""


def test_a_plain_script_finds_its_checkpoints_on_every_node(laptop, torch_env):
    laptop.write("train.py", PLAIN)

    def launch(hosts, *arguments):
        return laptop.run("-H", hosts, "--max-restarts=1", "train.py", *arguments, env=torch_env).lines

    assert launch("n1,n2") == [
        "0 from 0 [0, 0] None",
        "0 from 1 [10, 11] n1",
        "1 from 0 [0, 0] None",
        "1 from 1 [10, 11] n2",
    ]
    assert launch("n2,n1") == ["0 from 2 [20, 21] n2", "1 from 2 [20, 21] n1"]
    assert launch("n2,n1") == ["0 from 3 [30, 31] n2", "1 from 3 [30, 31] n1"]
    copy = laptop.on("n1", laptop.copy("n1"))
    assert {path.name for path in (copy / "shards/1").iterdir()} == {"__0_0.distcp", ".metadata"}  # Its own part.
    assert [path.name for path in copy.parent.glob("*.set-aside/*/*")] == ["snapshot.pt"]

    # Without n2, what n1 was given last is all that is left.
    assert [line[:8] for line in launch("n1,n3", "without shards")] == ["0 from 3", "1 from 3"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "environment"),
    [
        ("torch_save", ""),
        ("dcp", ""),
        ("accelerate", "frameworks"),
        ("ignite", "frameworks"),
        ("deepspeed", "deepspeed"),
    ],
)
def test_a_frameworks_own_resume_gives_the_weights_of_an_unbroken_run(laptop, script, environment):
    env = send_script(laptop, script, environment)

    def train(folder, steps):
        return laptop.run("-H", "n1,n2", "--show-ranks=0", f"doc_{script}.py", folder, steps, env=env).stdout

    launches = [train("run", steps) for steps in [6, 12, 18]]
    assert [first_steps(text) for text in launches] == [[1], [7], [13]]
    assert weights_of(launches[-1]) == weights_of(train("unbroken", 18))


def test_nodes_that_share_a_home_exchange_no_checkpoints(ssh_cluster, torch_env):
    ssh_cluster.write("code/train.py", PLAIN)
    job = ["dlrun", "--sync=.", "-H", "n1,n2", "--max-restarts=1", "train.py"]
    done = ssh_cluster.run(*job, cwd="code", env=torch_env)
    assert [line[:17] for line in done.lines if "from 1" in line] == ["0 from 1 [10, 11]", "1 from 1 [10, 11]"]
    assert "share no disk" not in done.stderr


WITH_SPARE = ["-H", "n1,n2,n3", "--spares=1", "--max-restarts=1", "--node-timeout=5"]

# Its second save is the last thing that the first attempt does, and gets no mirror.
SAVES_TWICE = """
import glob, os, shutil, sys, time
import torch, torch.distributed as distributed, torch.distributed.checkpoint as dcp
from _dlrun_hooks import mirror_keeper

distributed.init_process_group("gloo")
rank = distributed.get_rank()
if os.environ["DLRUN_ATTEMPT"] != "0":
    shards = {f"of{other}": torch.zeros(1) for other in range(2)}
    dcp.load(shards, checkpoint_id=max(glob.glob("shards/*")))
    print(rank, "has", [int(it) for it in shards.values()], torch.load("snapshot.pt")["a.weight"])
    sys.exit()
for step in [1, 2]:
    name = sys.argv[1].format(step)
    dcp.save({f"of{rank}": torch.tensor([10.0 * step + rank])}, checkpoint_id=name)
    if rank == 0:
        torch.save({"a.weight": step}, "snapshot.pt")
    while step == 1 and len(glob.glob(os.getcwd() + ".mirrors/*/*/manifest")) < 1 + rank:
        time.sleep(0.05)
    mirror_keeper._Keeper._renew = lambda _: None
    distributed.barrier()
for old in set(glob.glob("shards/*")) - {name}:
    shutil.rmtree(old)
print("saved")
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("lost", "name", "snapshot"),
    [
        ("n1", "shards/{}", 1),
        pytest.param("n2", "shards/{}", 2, marks=pytest.mark.slow),
        pytest.param("n1", "shards/last", 1, marks=pytest.mark.slow),
        pytest.param("n2", "shards/last", 2, marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_outlives_any_node_and_a_torn_one_is_set_aside(laptop, torch_env, lost, name, snapshot):
    laptop.write("train.py", SAVES_TWICE)
    job = laptop.start(*WITH_SPARE, "train.py", name, env=torch_env)
    job.wait_for("^saved", count=2, timeout=TRAINING_TIMEOUT)
    laptop.cluster.crash(lost)
    job.wait(timeout=TRAINING_TIMEOUT)
    assert job.lines == [f"0 has [10, 11] {snapshot}", f"1 has [10, 11] {snapshot}", "saved", "saved"]
    assert "comes from its second copy" in job.stderr
    (other,) = {"n1", "n2"} - {lost}
    assert list(laptop.on(other, laptop.copies(other)).glob(f"*.set-aside/*/{name.format(2)}/*.distcp"))


# Runs a script, which takes its time in the first attempt.
SLOWLY = """
import os, runpy, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook

if os.environ["DLRUN_ATTEMPT"] == "0" and sys.argv[2] == "run":
    register_optimizer_step_post_hook(lambda *_: time.sleep(0.3))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "environment", "arguments"),
    [
        ("torch_save", "", []),
        ("dcp", "", ["async"]),
        ("accelerate", "frameworks", []),
        ("ignite", "frameworks", []),
        ("deepspeed", "deepspeed", []),
        ("trainer", "transformers", []),
        ("trainer", "transformers", ["resume"]),
        ("lightning", "lightning", []),
    ],
)
def test_a_framework_resumes_after_the_loss_of_rank_0s_node(laptop, script, environment, arguments):
    env = send_script(laptop, script, environment)
    laptop.write("slowly.py", SLOWLY)
    program = ["--show-ranks=0", "slowly.py", f"doc_{script}.py"]
    job = laptop.start(*WITH_SPARE, *program, "run", 60, *arguments, env=env)
    job.wait_for("^step 12$", timeout=TRAINING_TIMEOUT)
    mirrors = laptop.on("n2", laptop.copies("n2"))
    wait_until(lambda: list(mirrors.glob("*.mirrors/*/[!.]*/manifest")), "a mirror on n2")
    laptop.cluster.crash("n1")
    job.wait(timeout=TRAINING_TIMEOUT)
    assert "comes from its second copy" in job.stderr
    assert steps_of(job.stdout).count(1) == 1
    unbroken = laptop.start("-H", "n2,n3", *program, "unbroken", 60, *arguments, env=env)
    assert weights_of(job.stdout) == weights_of(unbroken.wait(timeout=TRAINING_TIMEOUT).stdout)


# Arguments: the file's name, who saves it, how often each does, and for how many mirrors rank 1 then waits.
COUNTS = """
import glob, os, sys, time
import torch, torch.distributed as distributed

distributed.init_process_group("gloo")
rank, (pattern, savers, saves, mirrors) = distributed.get_rank(), sys.argv[1:]
name = "latest" if "step" in pattern else pattern.format(rank=rank)
step = torch.load(name)["a.weight"] if os.path.exists(name) else 0
print("from", step)
distributed.barrier()
if savers == "all" or rank == 0:
    for step in range(step + 1, step + 1 + int(saves.split(",")[rank])):
        path = pattern.format(rank=rank, step=step)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        torch.save({"a.weight": step}, path)
        if path != name:
            os.symlink(path, "link")
            os.replace("link", name)
while rank == 1 and len(glob.glob(os.getcwd() + ".mirrors/*/*/manifest")) < int(mirrors):
    time.sleep(0.05)
distributed.barrier()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launches", "step"),
    [
        pytest.param(["n1,n2 step-{step}.pt first 2 0", "n1,n2 step-{step}.pt first 0 0"], 2, id="a link"),
        pytest.param(["n1,n2 step-{step}.pt first 1 1", "n2,n3 step-{step}.pt first 0 0"], 1, id="a mirror's link"),
        pytest.param(["n1,n2 rank{rank}.pt all 1,1 1", "n3,n2 rank{rank}.pt first 0 0"], 1, id="a file for each rank"),
        pytest.param(["n1,n2 last.pt all 2,1 0", "n1,n2 last.pt first 0 0"], 2, id="one node was killed in a save"),
        pytest.param(
            ["n1,n2 1/last.pt first 1 1", "n1,n2 2/last.pt first 2 1", "n2,n3 1/last.pt first 0 0"], 1, id="two runs"
        ),
        pytest.param(
            ["n1,n2 last.pt first 1 1", "n2,n3 last.pt first 2 0", "n1,n2 last.pt first 0 0"], 3, id="a node returns"
        ),
    ],
)
def test_all_ranks_go_on_from_the_same_step(laptop, torch_env, launches, step):
    laptop.write("train.py", COUNTS)
    for hosts, *arguments in map(str.split, launches):
        done = laptop.run("-H", hosts, "train.py", *arguments, env=torch_env)
    assert done.lines == [f"from {step}"] * 2


# Each argument is a step at which all ranks save their shards. With "+" it then waits for both mirrors, with "-" the
# save gets none, and with "wait" it goes on once its stdin has ended.
SHARDS = """
import glob, json, os, sys, time
import torch, torch.distributed as distributed, torch.distributed.checkpoint as dcp
from _dlrun_hooks import mirror_keeper

distributed.init_process_group("gloo")
pattern, shards = sys.argv[1], {name: torch.zeros(1) for name in "abcd"}
if found := glob.glob(pattern.format("*")):
    dcp.load(shards, checkpoint_id=max(found))
print("has", *{int(it) for it in shards.values()})


def has_mirror(after):
    try:
        manifests = [json.load(open(it)) for it in glob.glob(os.getcwd() + ".mirrors/*/*/manifest")]
    except OSError:
        return False
    return any(manifest[0][1] > after for manifest in manifests)


for word in sys.argv[2:]:
    began = time.time_ns()
    if word == "wait":
        print("waits")
        sys.stdin.read()
    else:
        if word[-1] == "-":
            while found and pattern == "ck" and not has_mirror(0):
                time.sleep(0.05)
            mirror_keeper._Keeper._renew = lambda _: None
        distributed.barrier()
        dcp.save({name: it.fill_(int(word[0])) for name, it in shards.items()}, checkpoint_id=pattern.format(word[0]))
        while word[-1] == "+" and not has_mirror(began):
            time.sleep(0.05)
    distributed.barrier()
"""


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["ck", "ck/{}"])
@pytest.mark.parametrize(
    ("launches", "steps"),
    [
        pytest.param(["n1,n2 1+", "n2,n3 2-", "n2,n3"], [0, 1, 2], id="a node has become another rank"),
        pytest.param(["n1,n2 1-", "n2,n1 2-", "n2,n3"], [0, 1, 1], id="and then lost its peer"),
        pytest.param(["n1,n2 1+ 2-", "n2,n3", "n1,n2"], [0, 1, 1], id="a node returns with half of a save"),
        pytest.param(["n1,n2 1+", "n2,n3 2+", "n1,n3", "n1,n2"], [0, 1, 2, 2], id="a node returns with an old half"),
    ],
)
def test_shards_of_two_steps_are_never_mixed(laptop, torch_env, pattern, launches, steps):
    laptop.write("train.py", SHARDS)
    for (hosts, *saves), step in zip(map(str.split, launches), steps, strict=True):
        assert laptop.run("-H", hosts, "train.py", pattern, *saves, env=torch_env).lines == [f"has {step}"] * 2


@pytest.mark.slow
def test_a_save_without_a_second_copy_waits_for_its_node(laptop, torch_env):
    laptop.write("train.py", SHARDS)
    laptop.run("-H", "n1,n2", "train.py", "ck", "1-", env=torch_env)
    failed = laptop.run("-H", "n1,n3", "train.py", "ck", env=torch_env, status=1)
    assert failed.lines == []
    assert "a part of 'ck' is on a node that is not in the job, and has no second copy" in failed.stderr
    assert laptop.run("-H", "n1,n2", "train.py", "ck", env=torch_env).lines == ["has 1"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("hosts", ["n1,n2", "n2,n3"])
def test_a_job_leaves_the_saves_of_a_running_one_alone(laptop, torch_env, hosts):
    laptop.write("train.py", SHARDS)
    laptop.run("-H", "n1,n2", "train.py", "a", "1+", env=torch_env)
    first = laptop.start("-H", "n1,n2", "train.py", "a", "2+", "wait", "3+", env=torch_env)
    first.wait_for("^waits", count=2, timeout=TRAINING_TIMEOUT)
    assert "set-aside" not in laptop.run("-H", hosts, "train.py", "b", "7+", env=torch_env).stderr
    first.close_stdin()
    first.wait()
    assert laptop.run("-H", "n1,n4", "train.py", "a", env=torch_env).lines == ["has 3"] * 2


@pytest.mark.slow
def test_checkpoints_outside_the_copy_reach_the_other_nodes_too(laptop, torch_env):
    laptop.write("train.py", SHARDS)
    folder = laptop.private / "elsewhere/{}"  # Each node has its own /tmp.
    laptop.run("-H", "n1,n2", "train.py", folder, "1+", "2-", env=torch_env)
    assert laptop.run("-H", "n2,n3", "train.py", folder, env=torch_env).lines == ["has 1"] * 2

    folder = laptop.cluster.directory / "shared"
    laptop.run("-H", "n1,n2", "train.py", folder, "4-", env=torch_env)
    done = laptop.run("-H", "n2,n3", "train.py", folder, env=torch_env)
    assert (done.lines, "share no disk" in done.stderr) == (["has 4"] * 2, False)


@pytest.mark.slow
@pytest.mark.parametrize(("script", "environment"), [("trainer", "transformers"), ("lightning", "lightning")])
def test_a_trainer_that_searches_for_its_checkpoint_resumes_on_hosts_in_any_order(laptop, script, environment):
    env = send_script(laptop, script, environment)

    def train(hosts, folder, steps):
        job = laptop.start("-H", hosts, "--show-ranks=0", f"doc_{script}.py", folder, steps, "resume", env=env)
        return first_steps(job.wait(timeout=TRAINING_TIMEOUT).stdout)

    assert [train("n1,n2", "run", 6), train("n2,n1", "run", 12), train("n1,n2", "run", 15)] == [[1], [7], [13]]
    for host in ["n1", "n2"]:
        for path in laptop.on(host, laptop.copy(host)).glob("run/**/*"):
            if path.name != "rng_state_1.pth" and not path.is_dir():
                path.unlink()
    shutil.rmtree(laptop.on("n1", laptop.copy("n1")) / "run")
    assert train("n1,n2", "run", 3) == [1]
