"""--audit-writes as the user meets it, and what it shares with --writer-only. test_guard_calls.py has each call."""

import re
import shutil
import subprocess

import pytest

from support.guards import Job, everyone, in_turn, python
from support.layouts import DEEP, await_file
from support.paths import BUILD

STATIC = BUILD / "tests" / "guarded_static"


def test_a_conflict_is_announced_while_the_job_runs(dlrun):
    job = dlrun.start("-n2", "--audit-writes", "sh", "-c", f"echo $RANK >>log; {await_file('seen')}")
    job.wait_for("^dlrun: write conflict on 'log': written by ranks 0, 1$", stream="stderr")
    dlrun.write("seen", "")
    assert job.wait().stderr.count("write conflict") == 1
    assert sorted((dlrun.directory / "log").read_text().split()) == ["0", "1"]
    assert sorted(path.name for path in dlrun.directory.iterdir()) == ["log", "seen"]


def test_the_summary_and_the_report_give_ranks_and_operations(dlrun):
    steps = (0, "echo >x"), (1, "echo >y; mv y x"), (2, "mv x z; echo >x"), (3, "rm x"), (0, "rm -f x")
    job = Job(dlrun, "-q", "--audit-writes", *in_turn(*steps))
    operations = {"write": [0, 2], "replace": [1], "rename": [2], "remove": [3], "failed_remove": [0]}
    assert job.report["write_conflicts"] == [
        {
            "path": f"{job.root}/x",
            "ranks": [0, 1, 2, 3],
            "hosts": ["sim0", "sim1"],
            "operations": operations,
            "node_leaders_only": False,
            "attempt": 0,
        }
    ]
    assert job.report["write_audit"] == {"unlisted_conflicts": 0, "forgotten": 0, "per_rank": []}
    assert "writer_only" not in job.report
    assert job.stderr.splitlines() == [
        "dlrun: --audit-writes: more than one rank changed 1 path",
        "dlrun:   'x': written by ranks 0, 2; replaced by rank 1; renamed by rank 2; removed by rank 3; "
        "not found to be removed by rank 0",
        "dlrun: hint: if the writer's version is all that you need, add --writer-only './x' --writer-only './z'",
    ]


def test_one_file_is_known_by_any_of_its_names_from_deep_in_the_tree(dlrun):
    (dlrun.directory / "real").mkdir()
    (dlrun.directory / "link").symlink_to("real")
    steps = (1, "echo >real/x"), (2, "cd link; echo >x"), (6, 'echo >"$PWD/link/../real/./x"')
    job = Job(dlrun, "--audit-writes", *in_turn(*steps), layout=DEEP)
    assert {path: it["hosts"] for path, it in job.conflicts.items()} == {"real/x": ["n2", "n3", "n7"]}


def test_devices_sockets_caches_and_mere_misses_are_left_out(dlrun):
    dlrun.write("script.py", "import socket; socket.socket(socket.AF_UNIX).bind('socket')")
    caches = "__pycache__/a.pyc .cache/hub/a .triton/a torchinductor_me/a data.lock"
    harmless = f"""
        set -e; mkdir -p made __pycache__ .cache/hub .triton torchinductor_me; rm -f absent; cat script.py
        for file in /dev/null /dev/stdout own-$RANK "$DLRUN_SCRATCH/a" {caches}; do echo >$file; done
        [ -p fifo ] || mkfifo fifo; echo 1<>fifo; rm -f socket; python script.py"""
    job = Job(dlrun, "--audit-writes", *in_turn((0, harmless), (1, harmless)))
    assert job.conflicts == {}
    assert job.stderr.endswith("dlrun: --audit-writes: no path was changed by more than one rank\n")


def test_similar_paths_fold_into_one_line_whose_hint_works(dlrun):
    program = everyone("mkdir -p v2; for step in $(seq 30); do echo $RANK >v2/step-$step.pt; done")
    job = Job(dlrun, "--audit-writes", *program)
    assert len(job.conflicts) == 30
    assert job.stderr.count("write conflict on") == 1
    assert "dlrun:   'v2/step-*.pt' (30 paths): written by ranks 0-3\n" in job.stderr
    assert Job(dlrun, "--audit-writes", *job.suggested_flags(), *program).conflicts == {}
    assert {path.read_text() for path in (job.root / "v2").iterdir()} == {"0\n"}


@pytest.mark.parametrize("count", [6, 15])
def test_the_hint_covers_every_conflict_or_says_that_it_does_not(dlrun, count):
    program = everyone("; ".join(f"echo >{letter}.txt" for letter in "abcdefghijklmno"[:count]))
    job = Job(dlrun, "--audit-writes", *program)
    left = Job(dlrun, "--audit-writes", *job.suggested_flags(), *program).conflicts
    assert len(left) == max(0, count - 12)
    assert re.findall(r"may not cover the (\d+) paths not shown", job.stderr) == [str(len(left))] * bool(left)


def test_a_file_of_every_local_rank_zero_gets_a_hint(dlrun):
    job = Job(dlrun, "--audit-writes", *everyone('echo >>all; [ "$LOCAL_RANK" != 0 ] || echo >>leaders'))
    assert {path: it["node_leaders_only"] for path, it in job.conflicts.items()} == {"all": False, "leaders": True}
    assert "only the first rank of each node changed 'leaders'; is LOCAL_RANK == 0 used where RANK == 0" in job.stderr


@pytest.mark.parametrize(
    ("kind", "words", "folder", "file", "made"),
    [
        ("event_file", "event files", "logs", "out.tfevents.$RANK", "logs/out.tfevents.{}"),
        ("time_stamped_folder", "time-stamped folders", "2026-12-25_14-00-0$RANK", "log", "2026-12-25_14-00-0{}"),
    ],
)
def test_what_each_rank_makes_for_itself_is_listed_with_a_hint_that_works(dlrun, kind, words, folder, file, made):
    program = everyone(f"mkdir -p {folder}; echo >{folder}/{file}; echo >wanted-$RANK")
    job = Job(dlrun, "--audit-writes", *program)
    (found,) = job.report["write_audit"]["per_rank"]
    assert found["kind"] == kind
    assert found["made"] == [{"rank": rank, "path": f"{job.root}/{made.format(rank)}"} for rank in range(4)]
    assert f"ranks 0-3 made {words} of their own\ndlrun:   rank 0: '{made.format(0)}'\n" in job.stderr

    subprocess.run(["rm", "-r", *job.root.iterdir()], check=True)
    again = Job(dlrun, "--audit-writes", *job.suggested_flags(), *program)
    assert list(job.root.glob(made.format("?"))) == [job.root / made.format(0)]
    assert len(list(job.root.glob("wanted-?"))) == 4
    assert again.report["write_audit"]["per_rank"] == []
    assert "warning" not in again.stderr


def test_a_common_stamped_folder_and_event_files_in_rank_folders_are_no_clutter(dlrun):
    command = 'mkdir -p 2026-12-25 "$DLRUN_RANK_DIR"; echo >2026-12-25/$RANK; echo >"$DLRUN_RANK_DIR/a.tfevents.1"'
    assert Job(dlrun, "--audit-writes", "--output-dir=out", *everyone(command)).report["write_audit"]["per_rank"] == []


@pytest.mark.parametrize(
    ("taking", "dying", "told", "hint"),
    [
        ("mv a/x a/y", python("import os; os.rename('a/x', 'a/y')"), "'a/x', which rank 2 on sim1 had renamed to 'a/y'",
         "add --writer-only 'a/x' --writer-only 'a/y'"),
        ("rm a/x", "cat a/x", "'a/x', which rank 2 on sim1 had removed", "put a barrier"),
        ("rm a/x", "unlink a/x 2>/dev/null", "'a/x', which rank 2 on sim1 had removed", "add --writer-only 'a/x'"),
        ("rm -r a", "unlink a/x 2>/dev/null", "'a/x', which rank 2 on sim1 had removed", "add --writer-only 'a/x'"),
        ("mv a b", python("open('a/x')"), "'a', which rank 2 on sim1 had renamed to 'b'", "put a barrier"),
    ],
    ids=["renamed", "read", "silent", "silent-without-folder", "folder"],
)  # fmt: skip
def test_the_failure_report_says_who_took_the_file(dlrun, taking, dying, told, hint):
    dlrun.write("a/x", "")
    job = Job(dlrun, "--audit-writes", *in_turn((2, taking), (1, dying)), status=1)
    assert f"dlrun: it missed {told}\n" in job.stderr
    assert hint in job.report["hint"]
    words = taking.split()
    assert job.report["cause"]["missing_file"] == {
        "path": f"{job.root}/{told.split(chr(39))[1]}",
        "renamed_by": [2] * (words[0] == "mv"),
        "renamed_to": f"{job.root}/{words[-1]}" if words[0] == "mv" else None,
        "removed_by": [2] * (words[0] == "rm"),
    }


def test_a_miss_in_an_open_folder_that_has_gone_is_traced(dlrun):
    dlrun.write("old/shard", "")
    # As in shutil.rmtree, when another rank's is quicker.
    late = python("import os; os.unlink('shard', dir_fd=3)")
    opened = f"exec 3<old; : >opened; {await_file('removed')}; {late}"
    script = f"case $RANK in 1) {opened};; 2) {await_file('opened')}; rm -r old; : >removed;; esac"
    job = Job(dlrun, "--audit-writes", *everyone(script), status=1)
    assert job.conflicts["old/shard"]["operations"] == {"remove": [2], "failed_remove": [1]}
    assert job.report["cause"]["missing_file"]["path"] == f"{job.root}/old/shard"


def test_nobody_is_blamed_for_another_failure(dlrun):
    dlrun.write("x", "")
    job = Job(dlrun, "--audit-writes", *in_turn((2, "rm x"), (1, "rm -f x; " + python("open('y')"))), status=1)
    assert job.report["cause"]["missing_file"] is None


def test_a_rename_into_a_missing_folder_is_no_miss(dlrun):
    dlrun.write("x", "")
    job = Job(dlrun, "--audit-writes", *in_turn((0, "echo >x"), (1, "! mv x absent/x")))
    assert job.conflicts == {}


def test_a_flood_of_files_is_counted_and_hides_no_later_conflict(dlrun):
    # Long names fill the ledger's 16 MiB with few calls, and a miss leaves no file to clear away.
    flood = """
import contextlib, os
for number in range(7000):
    with contextlib.suppress(FileNotFoundError):
        os.unlink(("x" * 250 + "/") * 12 + str(number))"""
    (dlrun.directory / (("x" * 250 + "/") * 12)).mkdir(parents=True)
    steps = (0, "echo >early"), (1, "echo >early"), (0, python(flood)), (2, "echo >late"), (3, "echo >late")
    job = Job(dlrun, "--audit-writes", *in_turn(*steps))
    assert set(job.conflicts) == {"early", "late"}
    forgotten = job.report["write_audit"]["forgotten"]
    assert forgotten >= 7000 - 2**24 // 3000
    assert f"to bound its memory it forgot {forgotten} records" in job.stderr


def test_ranks_of_different_attempts_do_not_conflict(dlrun):
    script = '[ $RANK = "$DLRUN_ATTEMPT" ] || exit 0; echo >>log; [ $RANK = 1 ]'
    assert Job(dlrun, "--audit-writes", "--max-restarts=1", *everyone(script)).conflicts == {}
    assert (dlrun.directory / "log").read_text() == "\n\n"


@pytest.mark.parametrize("program", [[STATIC], everyone(f"{STATIC}; {STATIC}")], ids=["itself", "child"])
def test_a_static_program_is_named_once_even_under_quiet(dlrun, program):
    job = Job(dlrun, "-q", "--writer-only=out", *program)
    assert job.stderr.count(f"'{STATIC.resolve()}' is statically linked and cannot be guarded") == 1


def test_looking_up_libraries_is_no_cause_for_that_warning(dlrun):
    shutil.copy(STATIC, dlrun.directory / "ldconfig.real")
    assert "statically" not in Job(dlrun, "--audit-writes", *everyone("./ldconfig.real && ldd /bin/sh")).stderr
