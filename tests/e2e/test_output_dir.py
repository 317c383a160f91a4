"""--output-dir, --writer, --expand, and the ranks' own folders."""

import json
import os
import re
import signal
import stat
from pathlib import Path

import pytest

from support import Process, wait_until
from support.layouts import DEEP, NAMED, await_file, printed_pids
from support.output import TWO_NODES, save, steps, user_files

WHO = ["sh", "-c", "echo $RANK $DLRUN_HOST $DLRUN_WRITER_RANK $DLRUN_IS_WRITER $DLRUN_IS_NODE_LEADER"]
HOLD = ["sh", "-c", f"echo holds $DLRUN_JOB_ID; {await_file('go')}"]


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ([], ["0 b 0 1 1", "1 a 0 0 1", "2 a 0 0 0"]),
        (["--writer=2"], ["0 b 2 0 1", "1 a 2 0 1", "2 a 2 1 0"]),
        (["--writer=a"], ["0 a 0 1 1", "1 a 0 0 0", "2 b 0 0 1"]),
    ],
    ids=["default", "rank", "host"],
)
def test_there_is_one_writer(dlrun, flags, lines):
    assert NAMED.run(dlrun, *flags, *WHO).lines == lines


def test_a_writer_deep_in_the_tree_writes_and_owns_the_directory(dlrun):
    script = 'echo $RANK | dlrun-out publish who --writer; [ $RANK != 0 ] || cat "$DLRUN_OUTPUT_DIR"/.dlrun/claims/*'
    done = DEEP.run(dlrun, "--output-dir=out", "--writer=2", "sh", "-c", script)
    assert json.loads(done.stdout)["host"] == "n3"
    assert user_files(dlrun.directory / "out") == {"who": b"2\n"}


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        (["--writer=3"], "--writer"),
        (["--writer=c"], "--writer 'c' is neither a rank nor one of the hosts"),
        (["--output-dir=runs/%x"], "unknown field '%x'"),
        (["--output-dir=runs/100%"], "unknown field '%'"),
        (["--output-dir="], "--output-dir"),
        (["--output-dir=file"], "file"),
        (["--output-dir=file/out"], "file/out"),
        (["--keep-last=1"], "--keep-last needs an output directory"),
        (["--checksum"], "--checksum needs an output directory"),
        (["--output-per-node"], "--output-per-node needs an output directory"),
        (["--expand", "echo", "{resume}"], "{resume} needs an output directory"),
    ],
)
def test_bad_flags_start_and_create_nothing(dlrun, argv, problem):
    dlrun.write("file", "mine")
    done = NAMED.run(dlrun, *argv, "echo", "started", status=125)
    assert problem in done.stderr
    assert (done.stdout, user_files(dlrun.directory)) == ("", {"file": b"mine"})


def test_the_pattern_is_resolved_once(dlrun):
    base = dlrun.write("50%j/file", "").parent
    script = 'cd "$DLRUN_OUTPUT_DIR" && echo "$DLRUN_JOB_ID $DLRUN_OUTPUT_DIR"'
    lines = DEEP.run(dlrun, "--output-dir=./my runs//%j-%t-%%t/", "sh", "-c", script, cwd=base).lines
    job, path = lines[0].split(" ", 1)
    assert lines == lines[:1] * DEEP.size
    assert re.fullmatch(re.escape(f"{base}/my runs/{job}-") + r"\d{8}-\d{6}-%t", path)


def test_a_dry_run_creates_nothing(dlrun):
    argv = ["--output-dir=runs/a", "--writer=2", "--expand", "echo", "{rank_dir}"]
    plan = json.loads(NAMED.run(dlrun, "--dry-run", "--json", *argv, env={"TMPDIR": dlrun.directory}).stdout)
    assert (plan["output_dir"], plan["writer_rank"]) == (str(dlrun.directory / "runs/a"), 2)
    assert not list(dlrun.directory.iterdir())


def test_only_its_own_folder_is_created(dlrun):
    NAMED.run(dlrun, "--output-dir=runs/a", "true")
    assert os.listdir(dlrun.directory / "runs/a") == [".dlrun"]


def test_the_users_files_are_never_touched(dlrun):
    names = ["x.tmp", "ranks/0/log", "checkpoints/last.pt", "checkpoints/step-5/a", "checkpoints/step-00000001-mine/a"]
    for name in [*names, "checkpoints/step-00000001-0123abcd.bak/dlrun-manifest.json"]:
        dlrun.write(f"out/{name}", name)
    out = dlrun.directory / "out"
    before = user_files(out)
    assert save(dlrun, 1, 2, 3, flags=["--keep-last=1"]).stderr == ""
    save(dlrun, 4, flags=["--keep-last=1"])
    assert user_files(out).items() >= before.items()
    assert steps(out) == [4]


def test_a_live_jobs_directory_is_refused_under_any_name(dlrun):
    first = dlrun.start("-n1", "--output-dir=out", *HOLD)
    [owner] = first.wait_for(r"^holds (\S+)$")
    (dlrun.directory / "alias").symlink_to("out")
    rivals = [
        dlrun.start(*TWO_NODES, *flags, *HOLD)
        for flags in [["--output-dir=alias"], ["--output-dir=out", "--output-per-node"]]
    ]
    for rival in rivals:
        assert f"is in use by job {owner} on " in rival.wait(125).stderr
        assert rival.stdout == ""
    dlrun.write("go", "")
    first.wait()
    assert dlrun.run("-n1", "--output-dir=out", "true").stderr == ""


@pytest.mark.parametrize("dead_owner", [False, True], ids=["new", "after-a-crash"])
def test_of_jobs_that_start_at_once_exactly_one_wins(dlrun, machine, dead_owner):
    if dead_owner:
        dlrun.run("-n1", "--output-dir=out", "sh", "-c", "kill -KILL $PPID", status=125)
        assert list(dlrun.directory.glob("out/.dlrun/claims/*"))
    gated = ["sh", "-c", 'echo set; read -r _; exec dlrun -n1 --output-dir=out "$@"', "sh", *HOLD]
    jobs = [machine.start(*gated) for _ in range(6)]
    for job in jobs:
        job.wait_for("^set$")
    for job in jobs:
        job.close_stdin()
    wait_until(lambda: all(job.status is not None or "holds" in job.stdout for job in jobs))
    dlrun.write("go", "")
    assert sorted(job.wait(None).status for job in jobs) == [0] + [125] * 5
    assert all("is in use by" in job.stderr for job in jobs if job.status)


def test_placeholders_are_filled_only_on_request(dlrun):
    words = [
        "printf",
        "%s|%s|%s|%s|%s\n",
        "{output_dir}",
        "{rank_dir}",
        "--from={resume}",
        "{rank}.{local_rank}",
        '{"a":{x}}',
    ]
    out = dlrun.directory / "{rank}"
    assert set(NAMED.run(dlrun, "--output-dir", out, *words).lines) == {"|".join(words[2:])}
    assert not (out / "ranks").exists()

    def expected(resume):
        ranks = [(0, 0), (1, 0), (2, 1)]
        return [f'{out}|{out}/ranks/{rank}|--from={resume}|{rank}.{local}|{{"a":{{x}}}}' for rank, local in ranks]

    assert NAMED.run(dlrun, "--output-dir", out, "--expand", *words).lines == expected("")
    assert sorted(os.listdir(out / "ranks")) == ["0", "1", "2"]
    save(dlrun, 1, out=out)
    assert NAMED.run(dlrun, "--output-dir", out, "--expand", *words).lines == expected(*out.glob("checkpoints/*"))


def test_a_ranks_folder_is_made_on_first_use(python_job):
    python_job.check("""
        assert os.environ["DLRUN_RANK_DIR"] == f"{out}/ranks/{job.rank}"
        if job.rank == 3:
            (job.rank_dir / "log").write_text("x")
    """)
    assert user_files(python_job.out) == {"ranks": None, "ranks/3": None, "ranks/3/log": b"x"}


@pytest.mark.parametrize("end", ["success", "failure", "SIGTERM", "front", "launcher", "guard", "agent", "frozen"])
def test_scratch_is_private_and_goes_with_the_job(dlrun, end):
    precious = dlrun.write("data/precious", "x")
    (base := dlrun.directory / "tmp").mkdir()
    # Many files, so that their removal outlasts the rest of the job's end.
    fill = f"mkdir locked && (cd locked && seq 300 | xargs touch) && chmod 0 locked && ln -s {precious.parent} link"
    script = f'(cd "$DLRUN_SCRATCH" && {fill}) && echo "in $DLRUN_SCRATCH" && echo agent $PPID; {await_file("go")}'
    job = NAMED.start(
        dlrun,
        *["--node-timeout=1"] * (end == "frozen"),
        "sh",
        "-c",
        f"{script}; exit {7 * (end == 'failure')}",
        env={"TMPDIR": base},
    )
    agent = printed_pids(job, "agent", 3)[0]
    folders = set(map(Path, job.wait_for("^in (.*)$", count=3)))
    assert len(folders) == 3
    assert all(path.is_relative_to(base) and stat.S_IMODE(path.stat().st_mode) == 0o700 for path in folders)

    guard = Process.find(agent).parent
    own = {"front": job.pid, "launcher": Process.find(guard).parent, "guard": guard, "agent": agent}
    if end in own:
        os.kill(own[end], signal.SIGKILL)
    elif end == "frozen":
        os.kill(agent, signal.SIGSTOP)
    elif end == "SIGTERM":
        job.send_signal(signal.SIGTERM)
    else:
        dlrun.write("go", "")
    job.wait({"success": 0, "failure": 7, "SIGTERM": -15, "front": -9}.get(end, 125))
    wait_until(lambda: not os.listdir(base), "the scratch folders to go", timeout=60 * (end == "front"))
    assert precious.exists()
