"""dlrun-ctl. It finds every job of its user on a host, so even the tests of one machine run on a cluster."""

import re
import signal

from support.control import COUNT_SIGNALS, await_status, rank_states, signals_counted, status
from support.output import folder
from support.processes import wait_until
from support.remote import delay_login, guard_and_agent
from support.slurm import Batch, await_job_states

IDLE = ["sh", "-c", 'echo "up $DLRUN_JOB_ID"; exec sleep 600']
AS_STRANGER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

SAVE_AND_WAIT = """
import dlrun, os, time
job = dlrun.current()
with job.checkpoint(7) as directory:
    (directory / str(job.rank)).write_text("")
ballast = b"x" * (40 << 20) if job.rank == 0 else b""
def first(): print("up", job.rank, os.getpid()); time.sleep(600)
def other(): print("up", job.rank, os.getpid()); time.sleep(600)
if job.rank < 3:
    first() if job.rank == 0 else other()
"""


def listed(cluster, *flags, **options):
    heading, *rows = [line.split() for line in cluster.run("dlrun-ctl", "list", *flags, **options).stdout.splitlines()]
    return [dict(zip(heading, row, strict=False)) for row in rows]


def refusal(cluster, *arguments, **options):
    done = cluster.run("dlrun-ctl", *arguments, status=125, **options)
    assert done.stdout == ""
    return done.stderr


def test_status_stacks_and_stop(ssh_cluster):
    ssh_cluster.write("train.py", SAVE_AND_WAIT)
    job = ssh_cluster.start("dlrun", "-H", "n1:2,n2:2", "--output-dir=out", "--max-restarts=1", "train.py")
    pids = [int(pid) for _, pid in sorted(job.wait_for(r"^up (\d) (\d+)$", count=3))]
    found = await_status(ssh_cluster, lambda found: rank_states(found) == ["sleeping"] * 3 + ["exited"])
    assert (found["state"], found["attempt"], found["host"]) == ("running", 0, "head")
    assert found["last_checkpoint"] == str(folder(ssh_cluster.directory / "out", 7))
    assert [(rank["host"], rank["pid"]) for rank in found["ranks"]] == list(
        zip(["n1", "n1", "n2", "n2"], [*pids, None], strict=True)
    )
    first, second = found["ranks"][:2]
    assert first["memory_bytes"] > second["memory_bytes"] + (30 << 20)
    assert first["cpu_seconds"] > 0
    assert 0 <= first["quiet_seconds"] < status(ssh_cluster)["ranks"][0]["quiet_seconds"]

    table = ssh_cluster.run("dlrun-ctl", "status", found["job_id"]).stdout
    assert f"last checkpoint: {found['last_checkpoint']}\n" in table
    assert re.search(rf"^2 +n2 +{pids[2]} +sleeping +\d+s +\d+M +\d+s\n3 +n2 +- +exited", table, re.M)

    stacks = ssh_cluster.run("dlrun-ctl", "stacks").stdout
    assert re.match(r"rank 0 is at \S*train.py:7 in first; ranks 1\D+2 are at \S*train.py:8 in other\n", stacks)

    assert "on a node of the job" in refusal(ssh_cluster, "stop", "--here", host="n3")
    assert status(ssh_cluster, host="n2")["host"] == "head"
    ssh_cluster.run("dlrun-ctl", "stop", host="n1")
    assert job.wait(143).stderr == "dlrun: the job was stopped by dlrun-ctl\n"


def test_stop_gives_up_on_output_that_nobody_reads(ssh_cluster):
    writer = "dlrun -n1 head -c 200000 /dev/zero; echo $? >status"
    job = ssh_cluster.start("sh", "-c", f"{{ {writer}; }} | until [ -s status ]; do sleep 0.02; done; cat status")
    await_status(ssh_cluster, lambda found: found["state"] == "stopping")
    wait_until(lambda: len(ssh_cluster.processes("head", "dlrun")) == 2, "the agent to leave")
    ssh_cluster.run("dlrun-ctl", "stop")
    assert job.wait().stdout == f"{128 + signal.SIGTERM}\n"


def test_several_jobs_and_what_sigkill_leaves(ssh_cluster):
    first, second = ssh_cluster.start("dlrun", *IDLE), ssh_cluster.start("dlrun", "-n2", *IDLE)
    one, two = first.wait_for("^up (.*)")[0], second.wait_for("^up (.*)", count=2)[0]
    assert {row["JOB"]: row["RANKS"] for row in listed(ssh_cluster)} == {one: "1", two: "2"}
    assert re.search(f"(?s)2 jobs are running.*{one}", refusal(ssh_cluster, "stop"))
    assert "called 'nope'" in refusal(ssh_cluster, "stop", "nope")
    assert "give USR1" in refusal(ssh_cluster, "signal", "SEGV", one)

    ssh_cluster.run("dlrun-ctl", "signal", "kill", one)
    first.wait(137)
    assert status(ssh_cluster)["job_id"] == two
    second.kill()
    wait_until(lambda: not listed(ssh_cluster), "the killed job to go")


def test_bad_usage(ssh_cluster):
    for arguments, words in [
        ([], "a command is missing"),
        (["halt"], "unknown command 'halt'"),
        (["stop", "--now"], "unknown option '--now'"),
        (["stop", ""], "an argument is empty"),
        (["stop", "++"], "unknown option '++'"),
        (["stop", "1", "2"], "does not take '2'"),
        (["signal"], "needs a name"),
        (["list", "--json"], "only status"),
        (["status"], "no running job"),
    ]:
        assert words in refusal(ssh_cluster, *arguments)


def test_it_answers_in_every_phase(ssh_cluster):
    script = "trap 'echo stopping' TERM; echo up; while [ ! -e fail ]; do sleep 0.05; done; exit 3"
    flags = ["-H", "n1,n2", "--max-restarts=9", "--grace=10m", *delay_login(ssh_cluster, "n2")]
    job = ssh_cluster.start("dlrun", *flags, "sh", "-c", script)
    assert await_status(ssh_cluster, lambda found: found["delay"] == "waiting for n2")["state"] == "starting"
    assert "no rank is running" in refusal(ssh_cluster, "signal", "USR1")
    ssh_cluster.write("log-in", "")
    job.wait_for("^up", count=2)

    _, agent = guard_and_agent(ssh_cluster, "n2")
    agent.send_signal(signal.SIGSTOP)
    found = status(ssh_cluster)
    agent.send_signal(signal.SIGCONT)
    assert "n2" in found["silent_hosts"]
    assert rank_states(found)[1] == "unknown"

    fail = ssh_cluster.write("fail", "")
    await_status(ssh_cluster, lambda found: found["attempt"] > 0 and found["state"] == "restarting")
    ssh_cluster.run("dlrun-ctl", "stop")
    job.wait(None)
    fail.unlink()  # Not before: the next attempt may begin ahead of the stop, and its ranks ignore SIGTERM.

    job = ssh_cluster.start("dlrun", "--grace=10m", "sh", "-c", script)
    job.wait_for("^up")
    ssh_cluster.run("dlrun-ctl", "stop")
    job.wait_for("^stopping")
    found = status(ssh_cluster)
    assert found["state"] == "stopping"
    assert found["ranks"][0]["pid"]
    ssh_cluster.run("dlrun-ctl", "signal", "KILL")
    job.wait(143)


def test_only_the_owner_is_served_and_believed(ssh_cluster):
    job = ssh_cluster.start("dlrun", *IDLE)
    (job_id,) = job.wait_for("^up (.*)")
    (name,) = re.findall(r"@(dlrun-ctl/\S+)", ssh_cluster.run("cat", "/proc/net/unix").stdout)
    # Asks the job to stop, then offers a socket like the job's, and prints what each has said to it.
    script = f"""
import socket, struct, subprocess
caller = socket.socket(socket.AF_UNIX)
caller.connect("\\0{name}")
try:
    caller.sendall(struct.pack("<II", 1, 4) + b"stop")
    print(caller.recv(99))
except ConnectionError:
    print(b"")
listener = socket.socket(socket.AF_UNIX)
listener.bind("\\0{name[:-1]}")
listener.listen()
open("mailbox/listening", "w")
print(listener.accept()[0].recv(99))
"""
    mailbox = ssh_cluster.write("mailbox/script.py", script).parent
    mailbox.chmod(0o777)
    ssh_cluster.directory.chmod(0o755)
    stranger = f"cd {ssh_cluster.directory}; {' '.join(AS_STRANGER)} /usr/bin/python3 -I mailbox/script.py"
    ssh_cluster.run_as_root("head", "sh", "-c", f"({stranger}) >{mailbox}/heard 2>&1 </dev/null &")
    ssh_cluster.changed = False  # The stranger leaves by itself.
    wait_until((mailbox / "listening").exists, lambda: f"the stranger: {(mailbox / 'heard').read_text()}")

    assert [(row["JOB"], row["STATE"]) for row in listed(ssh_cluster)] == [(job_id, "running")]
    wait_until(lambda: (mailbox / "heard").read_text().split() == ["b''"] * 2, "the stranger to hear nothing")
    ssh_cluster.run("dlrun-ctl", "stop")
    job.wait(143)


def test_a_batch_job_from_the_login_node(slurm_cluster):
    other = slurm_cluster.run("sbatch", "--parsable", "-w", "n1", "--wrap=sleep 600").stdout.strip()
    job = Batch(slurm_cluster, "-w n[1-2] --gres=gpu:4 --array=3", "dlrun", "-g1", *COUNT_SIGNALS)
    job.wait_for(" up$", count=2)
    (row,) = listed(slurm_cluster, env={"SQUEUE_STATES": "PD"})
    assert (row["SLURM"], row["HOST"], row["STATE"]) == (f"{job.id}_3", "n1", "running")
    assert not listed(slurm_cluster, "--here")
    assert "no running job" in refusal(slurm_cluster, "stop", other)
    slurm_cluster.run("scancel", other)

    assert [rank["host"] for rank in status(slurm_cluster, row["SLURM"])["ranks"]] == ["n1", "n2"]
    top = slurm_cluster.start("dlrun-ctl", "top", env={"TERM": "xterm"}, terminal=True)
    top.wait_for("(?s)n1 .*n2 .*q quits")
    slurm_cluster.run("dlrun-ctl", "signal", "USR2", row["JOB"])
    job.wait_for("SIGUSR2", count=2)
    slurm_cluster.run("dlrun-ctl", "stop", job.id)
    assert signals_counted(job.wait(143)) == ["0 SIGUSR2", "1 SIGUSR2"]
    assert top.wait().stdout.endswith(f"job {row['JOB']} has ended\r\n")


def test_a_launcher_that_is_not_on_the_batch_host(slurm_cluster):
    job = Batch(slurm_cluster, "-w n[1-3]", "srun", "-N2", "-n2", "-w", "n[2-3]", "dlrun", *IDLE)
    job.wait_for("^up", count=2)
    assert status(slurm_cluster, job.id)["host"] == "n2"
    slurm_cluster.run("dlrun-ctl", "stop", job.id)
    job.wait(143)


def test_a_job_that_dlrun_allocated_has_slurms_id_too(slurm_cluster):
    job = slurm_cluster.start("dlrun", "-N2", *IDLE)
    job.wait_for("^up", count=2)
    (number,) = slurm_cluster.jobs()
    assert [row["SLURM"] for row in listed(slurm_cluster)] == [number]
    origin = slurm_cluster.run("squeue", "--noheader", "--Format=AllocNodes").stdout.strip()  # A name or an address.
    assert f"started from {origin}; try there" in refusal(slurm_cluster, "stop", number, host="n4")
    slurm_cluster.run("dlrun-ctl", "stop", number)
    job.wait(143)
    await_job_states(slurm_cluster)


def test_a_job_that_srun_allocated(slurm_cluster):
    job = slurm_cluster.start("srun", "-w", "n[2-3]", "--gres=gpu:1", "--mem=100", "dlrun", *IDLE)
    job.wait_for("^up", count=2)
    slurm_cluster.run("dlrun-ctl", "stop")
    assert "stopped by dlrun-ctl" in job.wait(143).stderr


def test_a_heterogeneous_job(slurm_cluster):
    job = Batch(slurm_cluster, "-w n1 : -w n2", "dlrun", *IDLE)
    job.wait_for("^up", count=2)
    slurm_cluster.run("dlrun-ctl", "stop")
    job.wait(143)
