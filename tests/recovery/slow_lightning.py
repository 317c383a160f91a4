"""Lightning on several ranks, under its other name, and with its plug-ins and launchers."""

import signal

import pytest

from support import wait_until
from support.lightning_cases import SCRIPT, TRAINING_TIMEOUT, run_cases
from support.trainer import steps_of, tree_of, weights_of

WAITS, DOC = SCRIPT.with_name("lightning_waits.py"), SCRIPT.with_name("doc_lightning.py")


def test_two_ranks(dlrun, lightning_env):
    crashes = {"default": 9, "link": 5, "last": 7, "workers": 11, "async": 9, "own_files": 9, "sharded": 9}
    ends = {"finished": 17, "averaged": 17, "early": 13}
    stops = dict.fromkeys(["stop", "stop_stream", "stop_link", "stop_accumulating", "stop_validating"])
    run_cases(dlrun, lightning_env, "pytorch_lightning", 2, crashes | ends | stops)


def test_tuning_a_script_that_reads_its_epoch_and_an_older_hpc_checkpoint(dlrun, lightning_env):
    cases = {"tuner": 9, "finder": 9, "stop_reading": None, "hpc": 9}
    runs = run_cases(dlrun, lightning_env, "lightning.pytorch", 1, cases)
    for case in ("tuner", "finder"):
        assert runs[f"{case} resumed"]["steps"][3:] == list(range(9, 17))


@pytest.mark.parametrize("mode", ["ranks", "spawn", "subprocess", "alone"])
def test_a_stop_saves_at_one_step(dlrun, lightning_env, mode):
    ranks = "-n1" if mode in ("spawn", "subprocess") else "-n2"
    job = dlrun.start(ranks, "--grace=10m", WAITS, mode, env=lightning_env)
    job.wait_for("^step 3$", count=2, timeout=TRAINING_TIMEOUT)
    job.send_signal(signal.SIGTERM)
    steps = steps_of(job.wait(-signal.SIGTERM).stdout)
    saved = [int(path.stem.rpartition("=")[2]) for path in dlrun.directory.glob("out*/checkpoints/*")]
    assert sum(saved) * (1 if mode == "alone" else 2) == len(steps), job
    assert "Error" not in job.stderr


@pytest.mark.parametrize("mode", ["spawn", "subprocess"])
def test_lightnings_own_processes_resume(dlrun, lightning_env, mode):
    job = dlrun.start("-n1", "--max-restarts=1", WAITS, mode, env=lightning_env)
    job.wait_for("^step 3$", count=2, timeout=TRAINING_TIMEOUT)
    loader = next(process for process in job.descendants() if process.name == "pt_data_worker")
    next(process for process in job.descendants() if process.pid == loader.parent).send_signal(signal.SIGTERM)
    wait_until(lambda: "restart 1 of 1" in job.stderr, job.__str__)
    dlrun.write("enough", "")
    steps = steps_of(job.wait(timeout=TRAINING_TIMEOUT).stdout)
    assert sorted(steps) == sorted([*range(1, max(steps) + 1)] * 2)
    assert "resuming from" in job.stderr


def test_a_scripts_own_handler_is_left_alone(dlrun, lightning_env):
    job = dlrun.start("-n1", WAITS, "alone", "handler", env=lightning_env)
    job.wait_for("^step 3$", timeout=TRAINING_TIMEOUT)
    job.send_signal(signal.SIGTERM)
    assert "handled" in job.wait(-signal.SIGTERM).lines
    assert not list(dlrun.directory.rglob("*.ckpt"))


def test_after_a_failure_the_others_do_not_use_up_the_grace(dlrun, lightning_env):
    dlrun.run("-n2", "--grace=1h", WAITS, "stuck", env=lightning_env, status=7, timeout=TRAINING_TIMEOUT)


def test_files_and_weights_are_as_without_hooks(dlrun, lightning_env):
    def train(folder, *flags):
        done = dlrun.run("-n2", *flags, DOC, f"{folder}/out", 9, env=lightning_env, timeout=TRAINING_TIMEOUT)
        return weights_of(done.stdout), tree_of(dlrun.directory / folder)

    assert train("with") == train("without", "--no-hooks")


def test_a_checkpoint_that_fails_to_load_twice_gives_way_to_the_one_before(dlrun, lightning_env):
    script = """
import os, torch, lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def on_load_checkpoint(self, checkpoint):
        assert checkpoint["global_step"] != 4

    def training_step(self, batch):
        if self.global_step == 4 and not self.trainer.ckpt_path:
            os._exit(1)
        print("step", self.global_step + 1, flush=True)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

saver = lightning.pytorch.callbacks.ModelCheckpoint(save_top_k=-1)
trainer = lightning.Trainer(max_epochs=3, callbacks=[saver], enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 1)), ckpt_path="last")
"""
    dlrun.write("train.py", script)
    done = dlrun.run("-n1", "--max-restarts=3", "train.py", env=lightning_env, timeout=TRAINING_TIMEOUT)
    assert steps_of(done.stdout) == [1, 2, 3, 4, 3, 4, 5, 6]
    assert "has failed to load twice; falling back" in done.stderr


def test_fabrics_file_survives_a_kill_while_it_is_copied_from_another_disk(dlrun, lightning_env):
    script = """
import errno, os, shutil, lightning

def refuse(source, target, rename=os.rename):
    if os.path.basename(source).startswith("tmp"):
        raise OSError(errno.EXDEV, "another file system")
    rename(source, target)

def copy_half(source, target, **_):
    open(target, "wb").write(b"half")
    os._exit(9)

fabric = lightning.Fabric(accelerator="cpu")
if os.path.exists("out/state.ckpt"):
    print(fabric.load("out/state.ckpt"))
else:
    fabric.save("out/state.ckpt", {"step": 1})
    os.rename, shutil.copyfile = refuse, copy_half
    fabric.save("out/state.ckpt", {"step": 2})
"""
    dlrun.write("train.py", script)
    env = lightning_env | {"TMPDIR": dlrun.directory}
    done = dlrun.run("-n1", "--max-restarts=1", "train.py", env=env, timeout=TRAINING_TIMEOUT)
    assert done.lines == ["{'step': 1}"]


def test_num_nodes_left_out(dlrun, lightning_env):
    flags = ["--simulate", "-N2", "-n4", "--max-restarts=3"]
    done = dlrun.run(*flags, DOC, "out", 3, env=lightning_env, status=1, timeout=TRAINING_TIMEOUT)
    assert "needs num_nodes=2 and devices=2" in done.stderr
    assert "restart 2 of 3" not in done.stderr
