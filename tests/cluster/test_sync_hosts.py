"""--sync from a host that alone has the code."""

import fcntl
import hashlib
import os
import random
import shutil
from pathlib import Path

import pytest

from support import EXAMPLES, wait_until
from support.paths import SEARCH_PATH
from support.remote import ALL_NODES, DEEP_TREE, guard_and_agent, the_error
from support.slurm import Batch, requeue


def test_a_snapshot_crosses_each_link_once_and_then_only_what_has_changed(laptop):
    large = random.Random(0).randbytes(3_000_000)
    laptop.write("large", large)
    laptop.write("twin", large)
    for number in range(300):
        laptop.write(f"lib/{number}.py", f"value = {number}\n")
    check = ["sh", "-c", "echo $(sha1sum <large) $(sha1sum <twin) $(cat lib/* | wc -l) $(cat lib/7.py)"]
    digest = hashlib.sha1(large).hexdigest()

    first = laptop.run(*ALL_NODES, *check, env=DEEP_TREE)
    assert first.lines == [f"{digest} - {digest} - 300 value = 7"] * 4
    assert first.stderr == ""
    # n1 has served n2, and n3 has served n4.
    sent = laptop.bytes_sent()
    assert len(large) < sent["n1"] < 1.1 * len(large)
    assert sum(sent.values()) < 2.2 * len(large)

    laptop.run("-H", "n1", "true")
    unchanged = laptop.bytes_sent()["n1"]
    laptop.write("lib/7.py", "value = 8\n")
    assert laptop.run("-H", "n1", *check).lines == [f"{digest} - {digest} - 300 value = 8"]
    assert unchanged < 20_000
    assert laptop.bytes_sent()["n1"] < unchanged + 25_000

    os.truncate(laptop.on("head", laptop.code / "large"), 2 << 30)
    assert "too large for --sync" in the_error(laptop.run(*ALL_NODES, "true", status=125))
    assert laptop.bytes_sent() == {}


def test_a_node_that_cannot_store_the_snapshot_is_named_and_does_not_hold_up_those_below(laptop):
    laptop.write("job", "#!/bin/sh\necho $DLRUN_HOST")
    laptop.cluster.run("sh", "-c", 'mkdir "$0" && touch "$0/home-n1"', laptop.private, host="n1")
    error = the_error(laptop.run("-H", "n1,n2", "./job", status=125))
    assert f"--sync has failed on n1: cannot make '{laptop.copies('n1')}" in error

    done = laptop.run(*ALL_NODES, "--spares=1", "--max-restarts=1", "./job", env=DEEP_TREE)
    assert done.lines == ["n2", "n3", "n4"]


def test_a_slow_sync_is_named(laptop):
    laptop.write("job", "#!/bin/sh\n")
    laptop.run("-H", "n1", "./job")
    with laptop.on("n1", laptop.copy("n1").with_suffix(".store")).joinpath("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        error = the_error(laptop.run("-H", "n1", "--start-timeout=4", "./job", status=125))
    assert "waiting for --sync on n1" in error


def test_a_relative_output_directory_lies_in_each_nodes_copy(laptop):
    laptop.write("train.sh", (EXAMPLES / "checkpoint.sh").read_text())
    job = ["-H", "n1,n2", "--output-dir", "run", "--output-per-node", "--log-dir", "logs", laptop.code / "train.sh"]
    first = laptop.run(*job, 1)
    for host, label in [("n1", "n1 (rank 0)"), ("n2", "n2")]:
        assert f"written files stay on {label}, in {laptop.copy(host)}: logs/, run/\n" in first.stderr
        assert list(laptop.on(host, laptop.copy(host)).glob("run/checkpoints/step-*/rank*"))

    laptop.write("train.sh", (EXAMPLES / "checkpoint.sh").read_text().replace("starting from", "going on from"))
    second = laptop.run(*job, 2)
    assert "going on from step 1" in second.lines
    assert "rank 1: step 2, weight 1955" in second.lines
    assert [path.name for path in laptop.on("head", laptop.code).iterdir()] == ["train.sh"]


def test_a_rank_0_that_has_moved_away_from_its_files_is_told_of(laptop):
    laptop.write("job", "#!/bin/sh\n")
    warnings = [laptop.run("-H", hosts, "./job").stderr for hosts in ["n1,n2", "n1,n2", "n2,n1", "n2,n1", "n1,n2"]]
    assert [bool(text) for text in warnings] == [False, False, True, False, True]
    assert "rank 0 is on n2, but was on n1 at the last launch" in warnings[2]


def test_what_only_the_laptop_has_is_named_by_its_own_path(laptop):
    laptop.write("train.py", "")
    laptop.write(".gitignore", ".venv")
    laptop.write(".venv/bin/python", "#!/bin/sh\n")
    done = laptop.cluster.run("dlrun", "-H", "n1", "train.py", cwd=laptop.code, status=125)
    assert "send yours along with --sync ." in done.stderr
    done = laptop.run("-H", "n1", "train.py", env={"PATH": f"{laptop.code}/.venv/bin:{SEARCH_PATH}"}, status=125)
    assert f"there is no Python in '{laptop.code}/.venv/bin'\ndlrun: hint: --sync " in done.stderr


def test_a_late_spare_gets_the_code_of_the_launch(laptop):
    cluster = laptop.cluster
    laptop.write("job", "#!/bin/sh\necho first $DLRUN_ATTEMPT $DLRUN_HOST; [ $DLRUN_ATTEMPT != 0 ] || sleep 600")
    hold = cluster.write("hold-n3", "")
    job = laptop.start("-H", "n[1-3]", "--spares=1", "--max-restarts=1", "--node-timeout=5", "./job")
    job.wait_for("^first 0", count=2)
    laptop.write("job", "#!/bin/sh\necho second")
    assert laptop.run("-H", "n1", "./job").lines == ["second"]
    shutil.rmtree(laptop.on("head", laptop.code))
    hold.unlink()
    wait_until(lambda: list(laptop.on("n3", laptop.copies("n3")).glob("*/job")), "the spare's copy")
    for process in guard_and_agent(cluster, "n2"):
        process.kill()
    job.wait()
    assert job.lines == ["first 0 n1", "first 0 n2", "first 1 n1", "first 1 n3"]
    assert "files on n1 are lost with it" in job.stderr
    assert f"anything written on n2 stays there, in {laptop.copy('n2')}\n" in job.stderr


def test_a_job_goes_on_from_its_copies_once_its_head_has_moved(laptop):
    cluster = laptop.cluster
    go = cluster.directory / "go"
    laptop.write(
        "job", f"#!/bin/sh\nuntil [ -e {go} ]; do sleep 0.02; done; [ -e saved ] || {{ touch saved; exit 1; }}"
    )
    job = laptop.run("-H", "n1", "--detach", "--max-restarts=1", "./job").stdout.strip()
    wait_until(lambda: not cluster.processes("head"))
    shutil.rmtree(laptop.on("head", laptop.private))
    follower = cluster.start("dlrun-ctl", "attach", job, host="n1")
    go.touch()
    assert f"written files stay on n1, in {laptop.copy('n1')}: saved\n" in follower.wait().stderr


def test_nodes_that_share_a_home_share_one_copy(slurm_cluster):
    slurm_cluster.write("code/job", '#!/bin/sh\necho one "$PWD"; echo $DLRUN_HOST >>hosts')
    launch = ["salloc", "-Q", "-N4", "dlrun", "--sync", ".", "--nproc-per-node=1", "./job"]
    options = {"cwd": "code", "env": DEEP_TREE}
    first = slurm_cluster.run(*launch, **options)
    (copy,) = {Path(line.split()[1]) for line in first.lines}
    assert copy.parent == slurm_cluster.home / ".local/share/dlrun/sync"
    assert f"written files stay on n1, n2, n3, n4, in {copy}: hosts\n" in first.stderr
    assert "last launch" not in slurm_cluster.run(*launch[:-1], "--exclude=n1", "true", **options).stderr
    assert sorted((copy / "hosts").read_text().split()) == slurm_cluster.nodes
    assert os.listdir(slurm_cluster.directory / "code") == ["job"]


def test_a_requeued_job_keeps_its_code_but_gets_what_its_script_writes(slurm_cluster):
    script = '#!/bin/sh\necho {} $(cat run kept) $(ls new); [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600'
    slurm_cluster.write("code/job", script.format("old"))
    slurm_cluster.write("code/kept", "kept")
    argv = ["env", "-C", "code", "dlrun", "--sync", ".", "-n1", "./job"]
    before = "echo ${SLURM_RESTART_COUNT:-0} >code/run"
    job = Batch(slurm_cluster, "-N1 --requeue --open-mode=append", *argv, before=before)
    job.wait_for("^old 0 kept$")

    def edit_and_try():
        slurm_cluster.write("code/job", script.format("edited"))
        slurm_cluster.write("code/new", "")
        (slurm_cluster.directory / "code/kept").unlink()
        assert "edited" in slurm_cluster.run(*argv[:-1], "cat", "job").stdout

    requeue(slurm_cluster, job, edit_and_try)
    assert "submit a new one to use your changes to job, kept, new\n" in job.wait().stderr
    assert [line for line in job.lines if "kept" in line] == ["old 0 kept", "old 1 kept"]
    assert "edited" in slurm_cluster.run(*argv[:-1], "cat", "job").stdout


# It saves and resumes as a framework's hook does.
RESUMES = """
import os, time
from _dlrun_hooks import saves
from _dlrun_hooks.training import Training, stamp_of

with Training(directory="out", settings=[], hints=[], given=None, stamp=stamp_of) as training:
    copy = "side" if "." in os.path.basename(os.getcwd()) else "main"
    print("in", copy, "from", training.resume_from and open(training.resume_from).read())
    if not training.resume_from:
        os.makedirs("out", exist_ok=True)
        with saves.staged("out/last", is_folder=False, before_rename=lambda it: training.note_save(it, 1)) as path:
            with open(path, "w") as file:
                file.write("saved")
        print("up")
        time.sleep(600)
"""


@pytest.mark.parametrize("copies", [("main", "side"), ("side", "main")], ids="-".join)
def test_a_requeued_job_resumes_in_whichever_copy_it_gets(slurm_cluster, copies):
    slurm_cluster.write("code/train.py", RESUMES)
    others = []

    def start_other():
        slurm_cluster.write("code/other", "")
        others.append(
            slurm_cluster.start("dlrun", "--via=local", "--sync=.", "-n1", "sh", "-c", "echo up; cat", cwd="code")
        )
        others[0].wait_for("up")
        (slurm_cluster.directory / "code/other").unlink()

    def end_other():
        others[0].close_stdin()
        others[0].wait()

    if copies[0] == "side":
        start_other()
    argv = ["env", "-C", "code", "dlrun", "--sync", ".", "-n1", "train.py"]
    job = Batch(slurm_cluster, "-N1 --requeue --open-mode=append", *argv)
    job.wait_for("^up")
    requeue(slurm_cluster, job, end_other if others else start_other)
    told = [line for line in job.wait().stdout.splitlines() if line.startswith("in ")]
    assert told == [f"in {copies[0]} from None", f"in {copies[1]} from saved"]
    end_other()


def test_check_tests_the_program_in_the_copy(laptop):
    laptop.write("job", "#!/bin/sh\n")
    laptop.write("hidden", "#!/bin/sh\n")
    laptop.write(".gitignore", "hidden")
    assert "can be run from" in laptop.run("--check", "-H", "n1,n2", "./job").stdout
    assert "--sync has not sent 'hidden'" in laptop.run("--check", "-H", "n1", "./hidden", status=125).stdout
