"""The kinds of Transformers script, on its current release and an older one. ./dev test-recovery runs these."""

import json
import os
import re
import signal

import pytest

from support import wait_until
from support.slurm import Batch, job_states
from support.trainer import SCRIPT, TRAINING_TIMEOUT, first_steps, steps_of, transformers_env, tree_of, weights_of


@pytest.fixture(params=["transformers", "old-transformers"])
def env(request):
    return transformers_env(request.param)


@pytest.fixture
def train(dlrun, env):
    def run(*arguments, die="", flags=(), status=0):
        command = ["-n2", "--max-restarts=5", *flags, SCRIPT, *arguments]
        return dlrun.run(*command, env=env | {"DIE": die}, status=status, timeout=TRAINING_TIMEOUT)

    return run


def test_the_best_checkpoint_is_named_and_kept_as_without_hooks(train, tmp_path):
    unbroken = train("plain", "20", "--best", "--limit=1", flags=["--no-hooks", "--max-restarts=0"], status=None)
    job = train("out", "20", "--best", "--limit=1", "--search", die="save:15")
    assert first_steps(job.stdout) == [1, 11]
    assert weights_of(job.stdout) == weights_of(unbroken.stdout)
    assert tree_of(tmp_path / "out") == tree_of(tmp_path / "plain")
    (best,) = (tmp_path / "out").iterdir()
    assert json.loads((best / "trainer_state.json").read_text())["best_model_checkpoint"] == f"out/{best.name}"
    assert best.name != "checkpoint-20"


def test_each_stage_resumes_its_own_checkpoint_and_a_finished_one_takes_no_step(train):
    unbroken = train("plain", "7", "--stages=2", "--limit=9", "--stamped")
    job = train("out", "7", "--stages=2", "--limit=9", "--stamped", die="end:7,step:106")
    assert steps_of(job.stdout) == [*range(1, 8), *range(101, 107), 106, 107]
    assert weights_of(job.stdout) == weights_of(unbroken.stdout)


def test_early_stopping_keeps_its_patience_and_a_finished_call_its_result(train):
    job = train("out", "99", "--best", "--patience=2", die="step:17,end:20")  # The loss is lowest at step 10.
    assert steps_of(job.stdout) == [*range(1, 18), *range(16, 21)]
    first, second = re.findall("^loss (.*)", job.stdout, re.MULTILINE)
    assert first == second != "0.0"


def test_a_subclass_may_use_the_checkpoints_own_name(dlrun, env, train, tmp_path):
    arguments = ["out", "20", "--subclass", "--search", "--limit=1"]
    lost = env | {"DIE": "save:10", "WITH_JOB": "1"}
    dlrun.run("-n2", SCRIPT, *arguments, env=lost, status=125, timeout=TRAINING_TIMEOUT)
    assert (tmp_path / "out/checkpoint-10").is_symlink()
    assert first_steps(train(*arguments, die="save:15").stdout) == [6, 11]
    (last,) = (tmp_path / "out").iterdir()
    assert (last / "place").read_text() == "out/checkpoint-20"
    assert (last / "average.pt").exists() and not last.is_symlink()


def test_a_checkpoint_without_its_callbacks_files_is_not_taken_after_a_power_loss(dlrun, env, train, tmp_path):
    arguments = ["out", "15", "--on-save=add", "--search", "--limit=1"]
    lost = env | {"DIE": "on_save:10", "WITH_JOB": "1"}
    dlrun.run("-n2", SCRIPT, *arguments, env=lost, status=125, timeout=TRAINING_TIMEOUT)
    assert sorted(os.listdir(tmp_path / "out")) == ["checkpoint-10", "checkpoint-5"]
    job = train(*arguments)
    assert first_steps(job.stdout) == [6]
    assert f"the save of '{tmp_path}/out/checkpoint-10' was cut short" in job.stderr
    assert [path.parent.name for path in tmp_path.glob("out/*/added.pt")] == ["checkpoint-15"]


def test_a_kill_in_a_callback_that_adds_nothing_costs_no_checkpoint(train):
    job = train("out", "15", die="on_save:10")
    assert steps_of(job.stdout) == list(range(1, 16))
    assert "restart 1 of" in job.stderr


def test_a_callback_may_copy_or_move_the_checkpoint_or_end_the_script(train, tmp_path):
    train("copied", "5", "--on-save=copy", "--limit=1")
    assert sorted(os.listdir(tmp_path / "copied")) == ["checkpoint-5", "checkpoint-5-copy"]
    train("out", "10", "--on-save=move")
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/optimizer.pt")) == ["moved-10", "moved-5"]
    train("ended", "10", "--on-save=exit", flags=["--max-restarts=0"], status=75)
    assert os.listdir(tmp_path / "ended") == ["checkpoint-5"]
    assert not list(tmp_path.glob(".dlrun-*"))


def test_a_stop_in_a_callback_that_evaluates_keeps_the_checkpoint(train):
    job = train("out", "7", "--on-save=evaluate")
    assert steps_of(job.stdout) == list(range(1, 8))
    assert "restart 1 of" in job.stderr and "cut short" not in job.stderr


def test_a_stage_keeps_its_checkpoint_beside_an_earlier_ones_higher_numbers(train):
    job = train("out", "12", "--stages=2", "--skip-done", "--limit=1", die="step:107")
    assert first_steps(job.stdout) == [1, 101, 106]


def test_a_stage_never_takes_the_checkpoint_of_one_that_is_skipped(train):
    job = train("out", "7", "--stages=2", "--skip-done", die="step:102")
    assert steps_of(job.stdout) == [*range(1, 8), 101, 102, *range(101, 108)]


def test_another_runs_checkpoints_are_not_taken_and_the_first_one_gives_way(train):
    train("out", "20", "--limit=9")
    assert first_steps(train("out", "8", "--limit=9", die="step:2").stdout) == [1, 1]
    job = train("out", "20", "--limit=9", "--begin-with=out/checkpoint-5", die="step:12")
    assert first_steps(job.stdout) == [6, 11]


@pytest.mark.parametrize("search", [[], ["--search"]], ids=["given none", "searches"])
def test_a_checkpoint_that_fails_to_load_twice_gives_way_to_the_one_before(train, search):
    job = train("out", "15", "--spoil=10", *search, die="step:12")
    assert first_steps(job.stdout) == [1, 6]
    assert re.search(r"checkpoint-10' has failed to load twice; falling back to '\S+/checkpoint-5'", job.stderr)
    assert "restart 3 of 5" in job.stderr and "restart 4" not in job.stderr


def test_the_only_checkpoint_is_not_saved_over_when_it_fails_to_load(train, tmp_path):
    job = train("out", "15", "--spoil=10", "--limit=1", die="step:12", status=1)
    assert first_steps(job.stdout) == [1]
    assert "the same exception has come twice" in job.stderr and "restart 3" not in job.stderr
    assert os.listdir(tmp_path / "out") == ["checkpoint-10"]


def test_a_script_that_handles_sigterm_is_left_to_it(dlrun, env, tmp_path):
    job = dlrun.start("-n2", SCRIPT, "out", "999", "--own-handler", "--save-steps=999", "--slow-until=no", env=env)
    job.wait_for("^step 3$", timeout=TRAINING_TIMEOUT)
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).stdout.count("own handler") == 2
    assert os.listdir(tmp_path / "out") == []


def test_sigterm_to_one_rank_saves_and_restarts_with_no_step_lost(dlrun, env, tmp_path):
    job = dlrun.start("-n2", "--max-restarts=1", SCRIPT, "out", "99", "--save-steps=999", "--slow-until=fast", env=env)
    job.wait_for("^step 3$", timeout=TRAINING_TIMEOUT)
    os.kill(int((tmp_path / "pid1").read_text()), signal.SIGTERM)
    job.wait_for("restart 1 of 1", stream="stderr")
    (tmp_path / "fast").touch()
    assert steps_of(job.wait(timeout=TRAINING_TIMEOUT).stdout) == list(range(1, 100))
    assert re.search("rank 1 .*SIGTERM", job.stderr)


# Version 5 writes the weights on the first node only, whatever save_on_each_node says.
@pytest.mark.parametrize("release", ["old-transformers", "transformers"])
def test_nodes_with_disks_of_their_own_each_keep_their_part(ssh_cluster, release):
    out = f"/tmp/{ssh_cluster.directory.name}/out"
    command = ["dlrun", "-H", "n1,n2", "--max-restarts=1", SCRIPT, out, "15", "--each-node"]
    job = ssh_cluster.run(*command, env=transformers_env(release) | {"DIE": "save:10"}, timeout=TRAINING_TIMEOUT)
    assert first_steps(job.stdout) == [1, 6]
    for node, rank in ("n1", 0), ("n2", 1):
        names = ssh_cluster.run("ls", f"{out}/checkpoint-15", host=node).lines
        assert {"trainer_state.json", f"rng_state_{rank}.pth"} <= set(names)
        assert f"rng_state_{1 - rank}.pth" not in names


def test_a_requeued_job_goes_on_from_the_step_at_which_it_was_stopped(slurm_cluster, env):
    flags = "--requeue --grace=$([ $SLURM_RESTART_COUNT ] && echo 1 || echo 60)"
    line = f"PATH={env['PATH']} dlrun {flags} {SCRIPT} run 500 --save-steps=9999 --slow-until=fast 2>>log"
    before = f"trap - TERM; export DLRUN_MAX_REQUEUES=0 OMP_NUM_THREADS=1\n{line}\nexit_status=$?"
    job = Batch(slurm_cluster, "-N2 --time=4 --open-mode=append", "eval", "exit $exit_status", before=before)
    wait_until(lambda: 3 in steps_of(job.stdout), "the third step", TRAINING_TIMEOUT)
    slurm_cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=2")
    wait_until(lambda: job_states(slurm_cluster) == ["PENDING"], "the requeue", TRAINING_TIMEOUT)
    slurm_cluster.write("fast", "")
    slurm_cluster.run("scontrol", "update", f"JobId={job.id}", "StartTime=now+2")
    assert steps_of(job.wait(timeout=TRAINING_TIMEOUT).stdout) == list(range(1, 501))
    assert "resuming from" in (slurm_cluster.directory / "log").read_text()
