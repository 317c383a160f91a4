"""An unchanged Transformers script that is detached, and loses the starting host and then the head's."""

from support import wait_until
from support.trainer import SCRIPT, TRAINING_TIMEOUT, first_steps, steps_of, transformers_env, weights_of


def test_it_ends_with_the_weights_of_an_unbroken_run_and_a_whole_log(ssh_cluster):
    env, arguments = transformers_env(), ["400", "--limit=1", "--slow-until=fast"]
    flags = ["--detach", "-H", "n[1-3]", "--spares=1", "--max-restarts=1", "--node-timeout=5"]
    ssh_cluster.unshare_records()
    job = ssh_cluster.run("dlrun", *flags, SCRIPT, "out", *arguments, env=env).stdout.strip()
    wait_until(lambda: not ssh_cluster.processes("head"))
    ssh_cluster.crash("head")
    ssh_cluster.start("dlrun-ctl", "logs", "-f", job, host="n2").wait_for("^step 13$", timeout=TRAINING_TIMEOUT)
    ssh_cluster.crash("n1")

    watcher = ssh_cluster.start("dlrun-ctl", "attach", job, host="n3")
    watcher.wait_for("^dlrun: resuming from", stream="stderr", timeout=TRAINING_TIMEOUT)
    log = ssh_cluster.start("dlrun-ctl", "logs", "-f", job, host="n3")
    log.wait_for("^step 1$")
    ssh_cluster.write("fast", "")
    watcher.wait(timeout=TRAINING_TIMEOUT)
    log.wait()
    wait_until(lambda: not ssh_cluster.processes())

    assert steps_of(log.stdout)[-1] == 400
    assert first_steps(log.stdout) in ([1], [1, 11], [1, 16])  # The first if the host died just after a save.
    unbroken = ssh_cluster.run(
        "dlrun", "-H", "n2,n3", SCRIPT, "plain", *arguments, env=env, host="n2", timeout=TRAINING_TIMEOUT
    )
    assert weights_of(log.stdout) == weights_of(unbroken.stdout)
