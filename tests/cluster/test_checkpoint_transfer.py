"""Resuming on nodes that share no disk, of which only rank 0's has the checkpoint."""

import re

import pytest

from support import ROOT
from support.trainer import SCRIPT, TRAINING_TIMEOUT, first_steps, transformers_env, weights_of

HOSTS = ["dlrun", "-H", "n1,n2"]

# It saves and resumes as a framework's hook does. n2 has a stale copy from an attempt that was killed.
SMALL = """
import os, sys
from pathlib import Path
import torch.distributed as distributed
from _dlrun_hooks import saves
from _dlrun_hooks.training import Training, stamp_of

distributed.init_process_group("gloo")
rank, out = distributed.get_rank(), Path(sys.argv[1])
(out / ".dlrun-fetched/stale").mkdir(parents=True, exist_ok=True)
stamp = lambda path: stamp_of(f"{path}/state")
with Training(directory=out, settings=[], hints=[], given=None, stamp=stamp) as training:
    if training.resume_from:
        found = Path(training.load_from)
        sizes = {str(it.relative_to(found)): it.stat().st_size for it in sorted(found.rglob("*")) if it.is_file()}
        print(rank, Path(training.resume_from).name, sizes)
        distributed.barrier()
    else:
        note = lambda stage: training.note_save(stage, 1)
        together = saves.Together("here", 60)
        with saves.staged(out / "step-1", is_folder=True, together=together, before_rename=note) as path:
            Path(path, "parts").mkdir(parents=True, exist_ok=True)
            Path(path, f"parts/rng{rank}").touch()
            if rank == 0:
                Path(path, "state").write_bytes(bytes(3_000_000))
        distributed.barrier()
        os._exit(1)
"""


def own_folder(cluster):
    return f"/tmp/{cluster.directory.name}/out"


def test_a_node_gets_rank_0s_files_beside_its_own_and_keeps_no_copy(ssh_cluster, torch_env):
    out = own_folder(ssh_cluster)
    ssh_cluster.write("small.py", SMALL)
    done = ssh_cluster.run(*HOSTS, "--max-restarts=1", "small.py", out, env=torch_env, timeout=TRAINING_TIMEOUT)
    assert done.lines == [
        "0 step-1 {'parts/rng0': 0, 'state': 3000000}",
        "1 step-1 {'parts/rng0': 0, 'parts/rng1': 0, 'state': 3000000}",
    ]
    assert ssh_cluster.run("find", out, "!", "-type", "d", host="n2").lines == [f"{out}/step-1/parts/rng1"]


@pytest.mark.slow
def test_a_trainer_that_looks_for_its_checkpoint_in_a_restart_and_in_a_new_job(ssh_cluster):
    def train(out, steps, **faults):
        command = [*HOSTS, "--max-restarts=1", SCRIPT, out, steps, "--search"]
        return ssh_cluster.run(*command, env=transformers_env() | faults, timeout=TRAINING_TIMEOUT).stdout

    runs = {}
    for out, faults in [("shared", {}), (own_folder(ssh_cluster), {"DIE": "step:7"})]:
        runs[out] = train(out, 10, **faults), train(out, 15)
    assert [first_steps(text) for text in runs[out]] == [[1, 6], [11]]
    assert list(map(weights_of, runs[out])) == list(map(weights_of, runs["shared"]))


@pytest.mark.slow
def test_lightning(ssh_cluster, lightning_env):
    programs = ROOT / "tests/programs/recovery"
    script = (programs / "doc_lightning.py").read_text().replace("devices=2", "devices=1, num_nodes=2")
    fault = 'if os.environ["DLRUN_ATTEMPT"] == "0" and self.global_step == int(os.environ["DIE"]): os._exit(1)'
    script = re.sub(r"(?m)^( +)self.print.*", rf"\g<0>\n\1{fault}", script)
    ssh_cluster.write("train.py", "import os\n" + script)

    def train(out, step):
        env = lightning_env | {"PYTHONPATH": programs, "DIE": step}
        return ssh_cluster.run(
            *HOSTS, "--max-restarts=1", "train.py", out, 12, env=env, timeout=TRAINING_TIMEOUT
        ).stdout

    broken = train(own_folder(ssh_cluster), 8)
    assert (first_steps(broken), weights_of(broken)) == ([1, 7], weights_of(train("shared", -1)))
