"""Detached jobs, from their nodes and from a machine that reaches them only by ssh."""

import json
import re
import signal

from support import DLRUN
from support.control import status
from support.processes import wait_until
from support.remote import DEEP_TREE, install
from support.slurm import Batch

# Much of the output comes just before the end.
JOB = ["sh", "-c", "echo up; until [ -e go ]; do sleep 0.02; done; [ $RANK != 0 ] || { seq 200000; exit 3; }"]
BARE = {"PATH": "/usr/bin:/bin"}


def own_state(cluster, name):
    """Variables for a machine that shares no records with the nodes."""
    return {"XDG_STATE_HOME": cluster.directory / name}


def assert_saw_the_end(follower, ranks):
    assert follower.stdout.split() == ["up"] * ranks + [str(number) for number in range(1, 200001)]
    assert re.search(r"rank 0 on \S+ .*exited with status 3", follower.stderr)


def test_a_job_outlives_its_ssh_session_and_is_followed_from_its_nodes(ssh_cluster):
    line = f"cd {ssh_cluster.directory} && DLRUN_FAN_OUT={DEEP_TREE['DLRUN_FAN_OUT']} sh start.sh"
    ssh_cluster.write("job.sh", JOB[2])
    ssh_cluster.write("start.sh", f"{DLRUN} --detach -H 'n[1-4]' sh job.sh")
    session = ssh_cluster.start("ssh", "n1", line).wait()
    job = session.stdout.strip()

    followers = [
        ssh_cluster.start("dlrun-ctl", *command, host=host, env=own_state(ssh_cluster, host))
        for host, command in [("n4", ["attach"]), ("n3", ["logs", "-f", job])]
    ]
    followers.append(ssh_cluster.start("dlrun-ctl", "logs", "-f", "--here", job))  # Its host sees only the record.
    for follower in followers:
        follower.wait_for("up", count=4)
    for host in ["n1", "n2"]:
        assert ssh_cluster.run("dlrun-ctl", "list", host=host).stdout.count(job) == 1
    assert "cannot be reached from this host" in ssh_cluster.run("dlrun-ctl", "attach", "--here", status=125).stderr
    ssh_cluster.write("go", "")
    for follower, expected in zip(followers, [3, 0, 0], strict=True):
        assert_saw_the_end(follower.wait(expected), 4)


def test_the_starting_machine_reaches_the_job_and_then_its_record_by_ssh(ssh_cluster):
    """The nodes run a copy of dlrun that was sent, which is gone after the job."""
    ssh = ssh_cluster.write("my-ssh", '#!/bin/sh\n[ -e "dead-$3" ] && exec sleep 600\necho noise\nexec ssh "$@"\n')
    laptop = {"env": own_state(ssh_cluster, "laptop")}
    start = [install(ssh_cluster), "--detach", "--ssh", "./my-ssh", "-H", "lab@n1,lab@n2,lab@n3", *JOB]
    job = ssh_cluster.run(*start, env=BARE | laptop["env"]).stdout.strip()
    wait_until(lambda: not ssh_cluster.processes("head"), "the starting machine to have no part in the job")
    assert (ssh_cluster.directory / "laptop/dlrun/jobs" / job / "routes.json").stat().st_mode & 0o777 == 0o600

    ssh_cluster.write("dead-n1", "")
    assert status(ssh_cluster, cwd="/", **laptop)["job_id"] == job
    (ssh_cluster.directory / "dead-n1").unlink()
    attached = ssh_cluster.start("dlrun-ctl", "attach", **laptop)
    attached.wait_for("up", count=3)
    (session,) = ssh_cluster.processes("head", "ssh")
    session.kill()
    wait_until(lambda: [it for it in ssh_cluster.processes("head", "ssh") if it.pid != session.pid], "a new session")
    wait_until(lambda: ssh_cluster.processes("n1", "exe"), "its relay")
    assert ssh_cluster.run("dlrun-ctl", "logs", job, **laptop).stdout == "up\n" * 3
    ssh_cluster.write("go", "")
    assert_saw_the_end(attached.wait(3), 3)
    wait_until(lambda: not ssh_cluster.processes(name="dlrun"), "the job to end")

    assert re.search(rf"{job} .* failed", ssh_cluster.run("dlrun-ctl", "list", "--all", **laptop).stdout)
    assert_saw_the_end(ssh_cluster.run("dlrun-ctl", "logs", **laptop), 3)
    ssh.unlink()
    assert json.loads(ssh_cluster.run("dlrun-ctl", "report", "--json", **laptop).stdout)["exit_code"] == 3
    ssh_cluster.run("dlrun-ctl", "attach", job, status=3, **laptop)


def test_a_job_that_cannot_be_reached_is_not_taken_for_ended(ssh_cluster):
    refused = ["/bin/sh", "-c", "echo Connection refused >&2"]
    routes = {"version": 1, "directory": "/", "nodes": [{"host": "n1", "command": refused}]}
    path = ssh_cluster.write("laptop/dlrun/jobs/0123456789ab/routes.json", json.dumps(routes))
    refusal = ssh_cluster.run("dlrun-ctl", "stop", env=own_state(ssh_cluster, "laptop"), status=125).stderr
    assert re.search(f"cannot reach job 0123456789ab on n1: Connection refused; .* remove {path}", refusal)


def test_killing_the_detached_head_leaves_nothing(ssh_cluster):
    ssh_cluster.run("dlrun", "--detach", "-H", "n1,n2", "sh", "-c", "setsid sleep 600 & exec sleep 600")
    host = status(ssh_cluster, host="n2")["host"]
    pid = re.search(r"@dlrun-ctl/\d+/\w+/(\d+)/", ssh_cluster.run("cat", "/proc/net/unix", host=host).stdout)[1]
    ssh_cluster.run("sh", "-c", f"kill -KILL {pid}", host=host)
    wait_until(lambda: not ssh_cluster.processes(), "every process to end")
    assert ssh_cluster.run("dlrun-ctl", "list").stderr == ""


def test_under_slurm(slurm_cluster):
    started = slurm_cluster.run("dlrun", "--detach", "-N2", "-w", "n[1-2]", *JOB)
    assert "head runs the job, and must stay up\n" in started.stderr
    attached = slurm_cluster.start("dlrun-ctl", "attach", started.stdout.strip(), host="n2")
    attached.wait_for("up", count=2)
    attached.send_signal(signal.SIGTERM)
    attached.wait(None)
    assert "SIGTERM" in attached.stderr

    under_srun = slurm_cluster.run("srun", "-N2", "dlrun", "--detach", "true", status=125)
    assert "a job that srun has started cannot be detached" in under_srun.stderr
    batch = Batch(slurm_cluster, "-N1", "dlrun", "sh", "-c", "echo up; exec sleep 600")
    batch.wait_for("up")
    assert "batch script cannot be detached" in slurm_cluster.run("dlrun-ctl", "detach", batch.id, status=125).stderr
    assert "is not detached" in slurm_cluster.run("dlrun-ctl", "logs", batch.id, status=125).stderr
    slurm_cluster.run("dlrun-ctl", "stop", batch.id)
    batch.wait(143)


def test_a_detach_from_a_node_is_answered_across_the_move(ssh_cluster):
    dlrun = ssh_cluster.start("dlrun", "-H", "n1,n2", *JOB)
    dlrun.wait_for("up", count=2)
    assert "is detached" in ssh_cluster.run("dlrun-ctl", "detach", host="n2").stdout
    dlrun.wait()
    attached = ssh_cluster.start("dlrun-ctl", "attach", host="n2", env=own_state(ssh_cluster, "n2"))
    attached.wait_for("attached to job", stream="stderr")
    ssh_cluster.write("go", "")
    assert_saw_the_end(attached.wait(3), 0)
