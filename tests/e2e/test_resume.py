"""Which checkpoint a run resumes from, and what a run that ends early leaves for the next."""

import hashlib
import json
import shutil
import signal

import pytest

from support.layouts import DEEP, await_file
from support.output import SAVE, TWO_NODES, folder, manifest, save, steps, user_files

MANIFEST = "dlrun-manifest.json"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_first_run_inherits_no_checkpoint(dlrun):
    done = dlrun.run(
        "-n1", "--output-dir=out", "sh", "-c", "echo ${DLRUN_RESUME_FROM-unset}", env={"DLRUN_RESUME_FROM": "x"}
    )
    assert (done.stdout, done.stderr) == ("unset\n", "")


def test_every_rank_of_a_deep_tree_saves_and_resumes_the_same(dlrun, out):
    DEEP.run(dlrun, "--output-dir=out", "--checksum", "--keep-last=2", *SAVE, 8, 9, 3)
    assert steps(out) == [3, 9]
    digest = hashlib.blake2b(folder(out, 3).name.encode(), digest_size=32).hexdigest()
    hashes = {file["path"]: file["blake2b"] for file in manifest(out, 3)["files"]}
    assert hashes == {f"shard{rank}": digest for rank in DEEP.ranks}
    assert DEEP.run(dlrun, "--output-dir=out", "printenv", "DLRUN_RESUME_FROM").lines == [str(folder(out, 3))] * 7


DAMAGE = {
    "a file is gone": (lambda path: (path / "shard1").unlink(), "'shard1' is missing"),
    "a file is short": (lambda path: (path / "shard1").write_text("x"), "'shard1' has 1 byte"),
    "the manifest is gone": (lambda path: (path / MANIFEST).unlink(), f"{MANIFEST} is missing"),
    "the manifest is cut": (lambda path: (path / MANIFEST).write_text('{"version":1,'), MANIFEST),
    "a byte differs": (lambda path: (path / "shard1").write_text(path.name.upper()), "'shard1' does not have"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_skipped_loudly_until_nothing_else_is_left(dlrun, out, kind):
    damage, problem = DAMAGE[kind]
    save(dlrun, 1, 2, flags=["--checksum"])
    damage(folder(out, 2))
    done = save(dlrun, flags=["-q"])
    assert done.lines == ["resumed 1"] * 2
    assert folder(out, 2).name in done.stderr
    assert problem in done.stderr

    damage(folder(out, 1))
    before = user_files(out)
    done = save(dlrun, 3, flags=["-q", "--keep-last=1"], status=125)
    assert done.stdout == ""
    for text in ["every checkpoint", folder(out, 1).name, folder(out, 2).name]:
        assert text in done.stderr
    assert user_files(out) == before


def test_a_commit_is_newer_than_a_damaged_one_that_is_repaired_later(dlrun, out):
    save(dlrun, 1, 2, 3)
    aside = [(folder(out, step) / "shard0").rename(dlrun.directory / str(step)) for step in [2, 3]]
    save(dlrun, 4)
    for path in aside:
        path.rename(folder(out, int(path.name)) / "shard0")
    assert save(dlrun).lines == ["resumed 4"] * 2


def test_a_later_format_stops_the_job(dlrun, out):
    save(dlrun, 1, 2)
    (folder(out, 2) / MANIFEST).write_text(json.dumps({"version": 2, "shards": []}))
    before = user_files(out)
    done = save(dlrun, 3, flags=["--keep-last=1"], status=125)
    assert "upgrade dlrun" in done.stderr
    assert folder(out, 2).name in done.stderr
    assert (done.stdout, user_files(out)) == ("", before)


def test_copies_can_be_resumed(dlrun, machine, out):
    save(dlrun, 9, 2, flags=["--checksum"])
    machine.run("cp", "-r", "out", "whole")
    machine.run("sh", "-c", 'mkdir -p one/checkpoints && cp -r "$0" one/checkpoints', folder(out, 9))
    shutil.rmtree(out)
    assert save(dlrun, 3, out="whole").lines == ["resumed 2"] * 2
    assert save(dlrun, 3, out="one").lines == ["resumed 9"] * 2


def test_a_checkpoint_of_the_grace_period_is_resumed(python_job, dlrun):
    job = python_job.start_script(
        """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.write(1, b"training\\n")
        signal.sigwait([signal.SIGTERM])
        for step in [6, 7]:
            with job.checkpoint(step) as directory:
                (directory / f"shard{job.rank}").write_text(directory.name)
        """,
        "--grace=1h",
        "--keep-last=1",
    )
    job.wait_for("^training$", count=4)
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)
    assert (steps(python_job.out), python_job.leftovers()) == ([7], [])
    assert save(dlrun).lines == ["resumed 7"] * 2


@pytest.mark.parametrize("stale", ["DLRUN_JOB_ID", "DLRUN_SOCKET", "DLRUN_ATTEMPT"])
def test_a_process_of_an_old_run_cannot_vote(dlrun, machine, out, stale):
    def variables(job):
        job.wait_for("^ready$")
        return dict(line.split("=", 1) for line in job.stdout.splitlines() if "=" in line)

    argv = ["-n1", "--output-dir=out", "sh", "-c"]
    old = variables(dlrun.run(*argv, "env; echo ready")) | {"DLRUN_ATTEMPT": "1"}
    job = dlrun.start(*argv, f"env; echo ready; {await_file('go')}")
    new = variables(job)
    refused = machine.run(*SAVE, 1, env=new | {stale: old[stale]}, status=1)
    assert ("agent" if stale == "DLRUN_SOCKET" else "this process belongs to attempt") in refused.stderr.splitlines()[
        -1
    ]
    machine.run(*SAVE, 2, env=new)
    dlrun.write("go", "")
    job.wait()
    assert steps(out) == [2]


def test_a_failed_save_leaves_the_one_before(dlrun, out):
    save(dlrun, 1)
    script = 'echo x > "$DLRUN_CHECKPOINT_DIR/shard$RANK"; exit $((RANK * 7))'
    argv = [*TWO_NODES, "--output-dir=out", "--keep-last=1", "dlrun-out", "checkpoint", 2, "--", "sh", "-c", script]
    assert "dlrun: rank 1 on b exited with status 7" in dlrun.run(*argv, status=7).stderr
    done = save(dlrun)
    assert done.lines == ["resumed 1"] * 2
    assert "damaged" not in done.stderr
    assert steps(out) == [1]


@pytest.mark.parametrize(
    "call",
    [
        "with job.checkpoint(1): job.rank == 2 and 1 / 0",
        "job.rank == 2 or await_file('running'); job.once('build', lambda: touch('running') or 1 / 0)",
    ],
    ids=["checkpoint", "once"],
)
def test_the_rank_that_aborts_is_blamed_though_others_fail_first(python_job, call):
    job = python_job.start_script(
        f"""
        Path(f"pid{{job.rank}}").write_text(str(os.getpid()))
        job.barrier("known")
        try:
            {call}
        except ZeroDivisionError:
            until(lambda: not any(Path("/proc", Path(f"pid{{rank}}").read_text()).exists() for rank in [0, 1, 3]))
            sys.exit(7)
        """,
    )
    assert "\ndlrun: rank 2 on sim1" in job.wait(7).stderr
    assert "dlrun: ranks 0, 1, 3 failed in consequence" in job.stderr
    assert job.stderr.count("ZeroDivisionError") == 3


def test_a_repaired_checkpoint_does_not_outrank_the_work_done_since(dlrun, out):
    save(dlrun, 1, 2, 3)
    texts = {folder(out, step) / MANIFEST: (folder(out, step) / MANIFEST).read_text() for step in (2, 3)}
    for path in texts:
        path.write_text("")
    save(dlrun, 4)
    for path, text in texts.items():
        path.write_text(text)
    assert save(dlrun).lines == ["resumed 4"] * 2
