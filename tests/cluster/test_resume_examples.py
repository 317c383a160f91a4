"""The Python examples are killed on two hosts, resume, and end with the weights of an unbroken run."""

import json
import re
import signal

import pytest

from support import EXAMPLES, wait_until

TRAINING_TIMEOUT = 400  # Every rank imports PyTorch, perhaps on two cores.


def start(cluster, env, directory, example, *arguments):
    flags = ["-H", "n1,n2", "--output-dir", directory, "--keep-last", "2"]
    return cluster.start("dlrun", *flags, EXAMPLES / example, *arguments, env=env)


def kill_a_rank(cluster, job):
    [rank] = cluster.processes("n2", "python")
    rank.kill()
    assert "rank 1 on n2" in job.wait(128 + signal.SIGKILL).stderr
    wait_until(lambda: not cluster.processes(name="python"))


def last_committed_step(directory):
    texts = [path.read_text() for path in directory.glob("checkpoints/*/dlrun-manifest.json")]
    return max(json.loads(text)["step"] for text in texts)


def final_weights(job, step):
    job.wait(timeout=TRAINING_TIMEOUT)
    ranks = sorted(re.findall(rf"^rank (\d) on (\w+): weights (\w+) after step {step}$", job.stdout, re.MULTILINE))
    assert [(rank, host) for rank, host, _ in ranks] == [("0", "n1"), ("1", "n2")], job
    [weights] = {weights for *_, weights in ranks}
    return weights


# test_recovery.py kills the synchronous one too.
@pytest.mark.parametrize(
    "flags", [pytest.param([], marks=pytest.mark.slow), ["--asynchronous"]], ids=["synchronous", "asynchronous"]
)
def test_distributed_checkpoint(ssh_cluster, torch_env, flags):
    def train(directory, steps):
        return start(ssh_cluster, torch_env, directory, "resume.py", "--every=5", f"--steps={steps}", *flags)

    job = train("broken", 10**9)
    job.wait_for("^step 20:", timeout=TRAINING_TIMEOUT)
    kill_a_rank(ssh_cluster, job)
    saved = last_committed_step(ssh_cluster.directory / "broken")
    assert saved >= 15

    end = saved + 20
    resumed, unbroken = train("broken", end), train("unbroken", end)
    assert final_weights(resumed, end) == final_weights(unbroken, end)
    assert f"resumed at step {saved} " in resumed.stdout
    assert "resumed" not in unbroken.stdout
    assert last_committed_step(ssh_cluster.directory / "broken") == end


def test_lightning(ssh_cluster, lightning_env):
    steps_per_epoch = 8

    def train(directory, epochs):
        return start(ssh_cluster, lightning_env, directory, "lightning_checkpoint.py", f"--epochs={epochs}")

    job = train("broken", 10**9)
    job.wait_for("^epoch 2$", timeout=TRAINING_TIMEOUT)
    kill_a_rank(ssh_cluster, job)
    saved = last_committed_step(ssh_cluster.directory / "broken") // steps_per_epoch
    assert saved >= 2

    end = saved + 2
    resumed, unbroken = train("broken", end), train("unbroken", end)
    assert final_weights(resumed, end * steps_per_epoch) == final_weights(unbroken, end * steps_per_epoch)
    assert re.findall(r"^epoch (\d+)$", resumed.stdout, re.MULTILINE) == [str(saved), str(saved + 1)]
