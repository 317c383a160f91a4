"""--audit-writes and --writer-only as the user meets them. test_guard_calls.py covers the calls one by one."""

import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.layouts import DEEP, SIMULATED, await_file
from support.paths import BUILD, DLRUN, FRAMEWORK_PREFIXES

EVERYONE = "*"
STATIC = BUILD / "tests" / "guarded_static"
RAW_SAVER = BUILD / "tests" / "guarded_raw_saver"


def numbers(version):
    return [int(it) for it in re.findall(r"\d+", version)[:2]]


needs_dispatch = pytest.mark.skipif(
    platform.machine() != "x86_64"
    or numbers(platform.release()) < [5, 11]
    or numbers(os.confstr("CS_GNU_LIBC_VERSION")) < [2, 34],
    reason="raw system calls cannot be followed here",
)


def in_turn(*steps):
    """A program whose ranks run these (rank, command) steps one after the other. EVERYONE's are not waited for."""
    lines, previous = [], "."
    for number, (rank, command) in enumerate(steps):
        done = "" if rank == EVERYONE else f"; : >turn-{number}"
        lines.append(f"case $RANK in {rank}) {await_file(previous)}; ({command}) || exit{done};; esac")
        previous = f"turn-{number}" if done else previous
    return ["sh", "-c", "\n".join(lines)]


def python(code):
    return f"python -c {shlex.quote(code)}"


class Job:
    """One finished job of two pretend nodes with two ranks each."""

    def __init__(self, dlrun, *argv, layout=SIMULATED, **options):
        __tracebackhide__ = True
        self.root = dlrun.directory.resolve()
        done = dlrun.run(*layout.flags, "--report=report.json", *argv, env=layout.env, **options)
        self.stderr = done.stderr
        self.report = json.loads((self.root / "report.json").read_text())
        self.conflicts = {self.relative(it["path"]): it for it in self.report["write_conflicts"]}

    def relative(self, path):
        return path.removeprefix(f"{self.root}/")

    def private_file(self, rank, name, attempt=0):
        (folder,) = [it["folder"] for it in self.report["writer_only"]["diverted"] if it["attempt"] == attempt]
        return Path(f"{folder}/rank-{rank}{self.root}/{name}")

    def suggested_flags(self):
        return shlex.split(re.search(r"hint: .* add (--writer-only .*)", self.stderr)[1])


def everyone(command):
    return ["sh", "-c", command]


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


def test_nobody_is_blamed_for_another_failure(dlrun):
    dlrun.write("x", "")
    job = Job(dlrun, "--audit-writes", *in_turn((2, "rm x"), (1, "rm -f x; " + python("open('y')"))), status=1)
    assert job.report["cause"]["missing_file"] is None


def test_a_rename_into_a_missing_folder_is_no_miss(dlrun):
    dlrun.write("x", "")
    job = Job(dlrun, "--audit-writes", *in_turn((0, "echo >x"), (1, "! mv x absent/x")))
    assert job.conflicts == {}


def test_a_pattern_that_leaves_out_the_temporary_name_gets_a_hint(dlrun):
    steps = (0, "echo >x.tmp"), (1, "echo >x.tmp; mv x.tmp x"), (0, "mv x.tmp x")
    job = Job(dlrun, "--writer-only=x", *in_turn(*steps), status=1)
    assert "must cover the temporary name too; add --writer-only './x.tmp'" in job.stderr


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


def test_the_end_of_the_job_says_what_was_diverted_and_where(dlrun):
    job = Job(dlrun, "--writer-only=*.pt", "--writer-only=*.typo", *everyone("printf $RANK$RANK >model.pt"))
    folder = f".dlrun/diverted/{job.report['job_id']}/attempt-0"
    amounts = {"ranks": [1, 2, 3], "files": 3, "bytes": 6}
    diverted = {"attempt": 0, "folder": f"{job.root}/{folder}", "only_by_non_writers": [], "complete": True, **amounts}
    assert job.report["writer_only"] == {
        "unmatched_patterns": ["*.typo"],
        "diverted": [diverted | {"paths": [{"path": f"{job.root}/model.pt", **amounts}]}],
    }
    assert job.stderr.splitlines()[-3:] == [
        "dlrun: --writer-only '*.typo' matched nothing that any rank changed",
        f"dlrun: --writer-only: diverted 3 files (6 bytes) of ranks 1-3 to '{folder}'",
        "dlrun:   'model.pt': 3 files (6 bytes) of ranks 1-3",
    ]
    assert [job.private_file(rank, "model.pt").read_text() for rank in (1, 2, 3)] == ["11", "22", "33"]
    assert (job.root / "model.pt").read_text() == "00"
    assert "write_audit" not in job.report


@pytest.mark.parametrize("over_old_shards", [False, True])
def test_files_that_only_other_ranks_made_get_a_warning_even_if_quiet(dlrun, over_old_shards):
    for rank in range(4 * over_old_shards):
        dlrun.write(f"ckpt/shard-{rank}", "old")
    program = everyone("mkdir -p ckpt; printf new >ckpt/shard-$RANK; echo >ckpt/config")
    job = Job(dlrun, "-q", "--writer-only=ckpt", *program)
    assert "diverted 3 files that the writer did not make; if these are checkpoint shards" in job.stderr
    assert "dlrun:   'ckpt/shard-*': 3 files (9 bytes) of ranks 1-3\n" in job.stderr
    assert job.report["writer_only"]["diverted"][0]["only_by_non_writers"] == [
        {"path": f"{job.root}/ckpt/shard-{rank}", "rank": rank, "bytes": 3} for rank in (1, 2, 3)
    ]
    assert job.private_file(3, "ckpt/shard-3").read_text() == "new"


def test_what_the_writer_has_pruned_or_moved_with_its_folder_is_no_shard(dlrun):
    save = "mkdir new; echo >new/model; mv -T new ckpt; echo >ckpt/old"
    job = Job(dlrun, "--writer-only=new", "--writer-only=ckpt", *in_turn((1, save), (0, f"{save}; rm ckpt/old")))
    assert job.report["writer_only"]["diverted"][0]["files"] == 2
    assert "warning" not in job.stderr


def test_a_folder_that_only_another_rank_moves_in_gets_the_warning(dlrun):
    program = everyone(
        "mkdir -p out t$RANK; echo $RANK >t$RANK/shard; mv t$RANK out/r$RANK; grep $RANK out/r$RANK/shard"
    )
    job = Job(dlrun, "--writer-only=out", *program)
    assert "diverted 3 files that the writer did not make" in job.stderr
    assert job.private_file(2, "out/r2/shard").read_text() == "2\n"


def test_a_folder_that_all_ranks_fill_is_left_for_the_writer_to_move(dlrun):
    fill = "mkdir -p new; echo $RANK >new/shard-$RANK"
    job = Job(dlrun, "--writer-only=out", *in_turn((1, f"{fill}; mv new out"), (0, f"{fill}; mv new out")))
    assert sorted(path.name for path in (job.root / "out").iterdir()) == ["shard-0", "shard-1"]
    assert "warning" not in job.stderr


@needs_dispatch
@pytest.mark.parametrize("flag", ["--writer-only=out", "--writer-only=*.safetensors", "--audit-writes"])
def test_safetensors_is_guarded(dlrun, flag):
    prefix = FRAMEWORK_PREFIXES["frameworks"]
    if not (prefix / "recipe").exists():
        pytest.skip("safetensors is not set up: run ./dev setup")
    script = """
import os, numpy, safetensors.numpy as tensors
rank = int(os.environ["RANK"])
os.makedirs("out", exist_ok=True)
tensors.save_file({"x": numpy.full(8, 48 + rank, "uint8")}, "out/m.safetensors")
assert tensors.load_file("out/m.safetensors")["x"][0] == 48 + rank"""
    dlrun.write("save.py", script)
    job = Job(dlrun, flag, *in_turn(*((rank, f"{prefix}/bin/python save.py") for rank in (0, 1))))
    assert os.listdir(job.root / "out") == ["m.safetensors"]
    assert not re.search("warning|matched nothing", job.stderr)
    if flag == "--audit-writes":
        assert job.conflicts["out/m.safetensors"]["operations"] == {"replace": [0, 1]}
    else:
        assert (job.root / "out/m.safetensors").read_bytes().endswith(b"0" * 8)
        assert job.private_file(1, "out/m.safetensors").read_bytes().endswith(b"1" * 8)


@needs_dispatch
@pytest.mark.parametrize("pattern", ["out", "model"])
@pytest.mark.parametrize(
    "circumstances",
    ["children", "link closed", "blocked-before", "blocked-during libc", "handled-before", "handled-during",
     "signal-during", "old-kernel libc"],
)  # fmt: skip
def test_the_raw_rename_of_a_temporary_is_diverted(dlrun, pattern, circumstances):
    job = Job(dlrun, f"--writer-only={pattern}", *in_turn(*((rank, f"{RAW_SAVER} {circumstances}") for rank in (0, 1))))
    assert {path.name: path.read_text() for path in (job.root / "out").iterdir()} == {"model": "0"}
    assert job.private_file(1, "out/model").read_text() == "1"
    assert "warning" not in job.stderr


def test_sigsys_still_kills_a_watched_thread(dlrun):
    dlrun.run("-n1", "--audit-writes", "sh", "-c", f"ulimit -c 0; exec {RAW_SAVER} killed", status=128 + signal.SIGSYS)


@pytest.mark.parametrize("circumstance", ["old-kernel", "raw-mask"])
def test_a_raw_rename_that_cannot_be_followed_works_and_is_named_once(dlrun, circumstance):
    program = in_turn(*((rank, f"{RAW_SAVER} {circumstance}") for rank in (1, 0, 2, 3)))
    job = Job(dlrun, "-q", "--audit-writes", "--writer-only=out", *program)
    assert job.stderr.count("warning") == job.stderr.count("--writer-only could not divert 'out/model'") == 1
    assert job.conflicts["out/model"]["ranks"] == [0, 1, 2, 3]
    assert os.listdir(job.root / "out") == ["model"]


def test_a_program_whose_signals_a_sanitizer_handles_is_not_watched(dlrun):
    library = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(library).is_absolute():
        pytest.skip("the compiler has no shared AddressSanitizer")
    command = f"ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$LD_PRELOAD:{library} {RAW_SAVER}"
    assert "could not divert 'out/model'" in Job(dlrun, "--writer-only=out", *in_turn((1, command))).stderr


def test_a_temporary_that_is_lost_from_sight_is_named(dlrun):
    job = Job(dlrun, "--audit-writes", *in_turn((1, f"{RAW_SAVER} old-kernel closed")))
    assert "if a raw system call renames the temporary file 'out/.tmpRank01'" in job.stderr


def test_a_matching_name_needs_no_folder_on_other_ranks(dlrun):
    dlrun.write("gone/a.pt", "")
    others = "unlink gone/a.pt && echo mine >coming/a.pt && grep -q mine coming/a.pt && ! touch coming/b"
    job = Job(dlrun, "--writer-only=*.pt", *in_turn((0, "rm -r gone"), (1, others)))
    assert job.private_file(1, "coming/a.pt").exists()
    assert not (job.root / "coming").exists()


def test_deletions_alone_are_accounted_for(dlrun):
    dlrun.write("old.pt", "")
    job = Job(dlrun, "--writer-only=*.pt", *everyone("unlink old.pt"))
    assert "dlrun: --writer-only: diverted the changes of ranks 1-3, which left no file\n" in job.stderr
    assert [path.name for path in job.root.iterdir()] == ["report.json"]


@pytest.mark.parametrize("pattern", ["{output_dir}", "*.pt"])
def test_checkpoints_rank_folders_and_publications_are_never_diverted(python_job, pattern):
    python_job.check(
        """
        with job.checkpoint(1) as directory:
            (directory / f"{job.rank}.pt").write_text("shard")
        (job.rank_dir / "own.pt").write_text("own")
        (job.scratch / "own.pt").write_text("own")
        with job.publish(f"published-{job.rank}.pt") as path:
            path.write_text("published")
        (out / "checkpoints" / "step-1-mine.pt").write_text(str(job.rank))
        """,
        f"--writer-only={pattern}",
        "--writer=1",
    )
    (manifest,) = python_job.manifests()
    assert [file["path"] for file in manifest["files"]] == [f"{rank}.pt" for rank in range(4)]
    assert len(list(python_job.out.glob("ranks/*/own.pt"))) == len(list(python_job.out.glob("published-?.pt"))) == 4
    assert (python_job.out / "checkpoints/step-1-mine.pt").read_text() == "1"
    diverted = [path.name for path in python_job.out.glob(".dlrun/diverted/**/*") if path.is_file()]
    assert diverted == ["step-1-mine.pt"] * 3


def test_a_restart_and_a_later_job_begin_afresh_and_discard_nothing(dlrun):
    script = f"""
        [ $RANK = 0 ] && exec echo 0 >>log
        [ $RANK = 1 ] || exit 0
        [ ! -e out/x ] || exit 9
        echo $DLRUN_ATTEMPT >out/x; {await_file("log")}; echo 1 >>log; [ $DLRUN_ATTEMPT = 1 ]"""
    argv = ["--audit-writes", "--writer-only={output_dir}/x", "--output-dir=out", "--max-restarts=1", *everyone(script)]
    jobs = [Job(dlrun, *argv), Job(dlrun, *argv)]
    for job in jobs:
        assert [attempt["exit_code"] for attempt in job.report["attempts"]] == [1, 0]
        assert [job.private_file(1, "out/x", attempt).read_text() for attempt in (0, 1)] == ["0\n", "1\n"]
        assert [it["ranks"] for it in job.report["write_conflicts"]] == [[0, 1]]
        assert job.stderr.count("more than one rank changed") == 1


def test_ranks_of_different_attempts_do_not_conflict(dlrun):
    script = '[ $RANK = "$DLRUN_ATTEMPT" ] || exit 0; echo >>log; [ $RANK = 1 ]'
    assert Job(dlrun, "--audit-writes", "--max-restarts=1", *everyone(script)).conflicts == {}
    assert (dlrun.directory / "log").read_text() == "\n\n"


def test_a_stopped_job_gives_its_account_too(dlrun):
    job = dlrun.start("-n2", "--writer-only=shard-*", "sh", "-c", "echo >shard-$RANK; echo up; exec sleep 600")
    job.wait_for("^up$", count=2)
    job.send_signal(15)
    assert "diverted 1 file that the writer did not make" in job.wait(None).stderr


@pytest.mark.parametrize("program", [[STATIC], everyone(f"{STATIC}; {STATIC}")], ids=["itself", "child"])
def test_a_static_program_is_named_once_even_under_quiet(dlrun, program):
    job = Job(dlrun, "-q", "--writer-only=out", *program)
    assert job.stderr.count(f"'{STATIC.resolve()}' is statically linked and cannot be guarded") == 1


def test_looking_up_libraries_is_no_cause_for_that_warning(dlrun):
    shutil.copy(STATIC, dlrun.directory / "ldconfig.real")
    assert "statically" not in Job(dlrun, "--audit-writes", *everyone("./ldconfig.real && ldd /bin/sh")).stderr


@pytest.mark.parametrize(
    ("pattern", "env", "complaint"),
    [
        ("", {}, "a pattern such as '*.ckpt'"),
        ("a/{output_dir}", {}, "{output_dir} only at its start"),
        ("{output_dir}/a", {}, "--output-dir"),
        ("~/a", {"HOME": None}, "HOME is not set"),
    ],
)
def test_a_bad_pattern_is_refused(dlrun, pattern, env, complaint):
    done = dlrun.run("--writer-only", pattern, "touch", "ran", env=env, status=125)
    assert "--writer-only" in done.stderr
    assert complaint in done.stderr
    assert not list(dlrun.directory.iterdir())


def test_a_dry_run_shows_the_patterns_as_they_will_be_matched(dlrun):
    typed = ["*.pt", "a/../runs/", "{output_dir}/logs", "~/x"]
    argv = ["--dry-run", "--audit-writes", "--output-dir=out", *(f"--writer-only={it}" for it in typed), "true"]
    expected = ["*.pt", *(f"{dlrun.directory}/{name}" for name in ["runs", "out/logs", "x"])]
    plan = json.loads(dlrun.run("--json", *argv).stdout)
    assert (plan["audit_writes"], plan["writer_only"]) == (True, expected)
    assert "Writes are audited\n" + "".join(f"Writer only: {it}\n" for it in expected) in dlrun.run(*argv).stdout
    assert not list(dlrun.directory.iterdir())


def test_a_nested_job_has_only_its_own_guards(dlrun):
    inner = "echo $RANK >outer-$RANK.pt; echo $RANK >inner; echo $LD_PRELOAD"
    nested = f"{DLRUN} -n2 --writer-only inner sh -c '{inner}' >guarded && {DLRUN} -n1 env >plain"
    Job(dlrun, "--writer-only=*.pt", *in_turn((1, nested)))
    assert sorted(path.name for path in dlrun.directory.glob("*.pt")) == ["outer-0.pt", "outer-1.pt"]
    assert (dlrun.directory / "inner").read_text() == "0\n"
    assert (dlrun.directory / "guarded").read_text().count("libdlrun-guard") == 2
    assert not re.search("^(LD_PRELOAD|DLRUN_GUARD)=", (dlrun.directory / "plain").read_text(), re.MULTILINE)
