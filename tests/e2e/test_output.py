"""How the ranks' output is merged, labelled, filtered and logged."""

import random
import re
from datetime import datetime, timedelta, timezone
from subprocess import STDOUT

import pytest

from support import wait_until
from support.layouts import DEEP, NAMED, PLAIN, await_file, every_layout, flat_and_deep, outlast

LONGEST_WAIT = 1  # Seconds after which an unfinished line is shown, or gives way to the others.


def numbered(prefix, count):
    return [f"{prefix} {number}" for number in range(1, count + 1)]


def starting(text, prefix):
    return [line for line in text.splitlines() if line.startswith(f"{prefix} ")]


@every_layout
@pytest.mark.parametrize("merged", [False, True], ids=["apart", "2>&1"])
def test_block_buffered_lines_stay_whole_and_in_order(dlrun, layout, merged):
    script = 'seq -f "out$RANK %.0f" 5000 & seq -f "err$RANK %.0f" 5000 >&2; wait'
    done = layout.run(dlrun, "sh", "-c", script, **({"stderr": STDOUT} if merged else {}))
    assert len((done.stdout + done.stderr).splitlines()) == 10000 * layout.size
    for rank in layout.ranks:
        assert starting(done.stdout, f"out{rank}") == numbered(f"out{rank}", 5000)
        assert starting(done.stdout if merged else done.stderr, f"err{rank}") == numbered(f"err{rank}", 5000)


def test_a_line_cut_by_a_stdio_buffer_waits_for_its_rest_however_long(dlrun):
    # sed buffers as any C program does. Rank 0's second line is cut, and so is rank 1's only, longer one.
    script = f"""
        [ $RANK = 2 ] && {{ {await_file("speak")}; echo between; exit; }}
        {{ printf "%0$((3000 + RANK * 6000))d\\n" $(seq $((2 - RANK)))
          echo full >&2; {await_file("go")}; }} | sed s/0/x/g"""
    job = PLAIN.start(dlrun, "sh", "-c", script)
    job.wait_for("full", count=2, stream="stderr")
    outlast(LONGEST_WAIT)
    dlrun.write("speak", "")
    job.wait_for("between")
    dlrun.write("go", "")
    expected = [str(number).rjust(width, "x") for width, number in [(3000, 1), (3000, 2), (9000, 1)]]
    assert job.wait().lines == sorted(["between", *expected])


def test_lines_written_in_pieces_stay_whole(dlrun):
    script = "for n in $(seq 200); do printf $RANK; printf ' '; printf $n; echo; done"
    done = DEEP.run(dlrun, "sh", "-c", script)
    assert done.lines == sorted(line for rank in DEEP.ranks for line in numbered(rank, 200))


@pytest.mark.parametrize("length", [4095, 65536, 1_200_000])
def test_long_lines_stay_whole(dlrun, length):
    for rank in NAMED.ranks:
        dlrun.write(f"lines{rank}", (str(rank) * length + "\n") * 2)
    done = NAMED.run(dlrun, "sh", "-c", "cat lines$RANK")
    assert [(set(line), len(line)) for line in done.lines] == [({rank}, length) for rank in "001122"]


@every_layout
def test_binary_data_is_unchanged(dlrun, layout):
    data = random.Random(1).randbytes(2_000_001) + bytes(1_500_000) + b"\r\n\r\xff"
    dlrun.write("data", data)
    done = layout.run(dlrun, "sh", "-c", "[ $RANK != 2 ] || { cat data; cat data >&2; }")
    assert done.stdout_bytes == data
    assert done.stderr_bytes == data


def test_last_lines_without_a_newline_are_kept_apart(dlrun):
    assert NAMED.run(dlrun, "sh", "-c", "printf end$RANK").lines == ["end0", "end1", "end2"]


def test_the_verdict_follows_the_last_words_on_a_line_of_its_own(dlrun):
    done = NAMED.run(dlrun, "sh", "-c", "[ $RANK != 1 ] || { seq 9999; printf oops; exit 3; } >&2", status=3)
    assert "\n9999\noops\ndlrun: rank 1 on a exited with status 3" in done.stderr
    assert done.stderr.endswith("dlrun:   9999\ndlrun:   oops\n")


@flat_and_deep
def test_a_prompt_appears_before_its_answer(dlrun, layout):
    job = layout.start(dlrun, "sh", "-c", "[ $RANK != 0 ] || { printf 'Name? '; read name; echo hello $name; }")
    job.wait_for(r"Name\? ")
    job.write("you\n")
    assert job.wait().stdout == "Name? hello you\n"


def test_an_open_prompt_does_not_silence_the_others(dlrun):
    script = f"if [ $RANK = 0 ]; then printf 'Name? '; read name; echo hello; else {await_file('go')}; echo other; fi"
    job = dlrun.start("-n2", "sh", "-c", script)
    job.wait_for(r"Name\? ")
    dlrun.write("go", "")
    job.wait_for("^other$")
    job.write("\n")
    assert job.wait().stdout == "Name? \nother\nhello\n"


@pytest.mark.parametrize("label", ["", "[0] "])
def test_a_progress_bar_shows_each_step(dlrun, label):
    script = r"for step in 1 2 3; do printf '\r%s/3' $step; read next; done; echo"
    job = dlrun.start("-n1", *["-l"] * bool(label), "sh", "-c", script)
    for step in [1, 2, 3]:
        job.wait_for(f"{step}/3")
        job.write("\n")
    assert job.wait().stdout == f"\r{label}1/3\r{label}2/3\r{label}3/3\n"


def test_a_line_is_not_glued_to_another_ranks_bar(dlrun):
    bar = r"printf '\r1/2'; read next; printf '\r2/2\n'"
    job = dlrun.start("-n2", "sh", "-c", f"if [ $RANK = 0 ]; then {bar}; else {await_file('go')}; echo other; fi")
    job.wait_for("1/2")
    dlrun.write("go", "")
    job.wait_for("other")
    job.write("\n")
    assert job.wait().stdout == "\r1/2\nother\n\r2/2\n"


@flat_and_deep
def test_labels_begin_every_line_of_both_streams(dlrun, layout):
    done = layout.run(dlrun, "--label", "sh", "-c", r"printf 'a\n\nb\r\n'; echo c >&2")
    lines = done.stdout.split("\n")[:-1]
    assert sorted(lines) == sorted(f"[{rank}] {text}" for rank in layout.ranks for text in ["a", "", "b\r"])
    assert sorted(done.stderr.splitlines()) == [f"[{rank}] c" for rank in layout.ranks]


def test_timestamps_are_in_local_time_and_spare_dlruns_own_lines(dlrun):
    zone = timezone(timedelta(hours=9))
    before = datetime.now(zone).replace(microsecond=0)
    done = dlrun.run("-n1", "-l", "--timestamp", "sh", "-c", "echo text; exit 1", env={"TZ": "JST-9"}, status=1)
    stamp = re.fullmatch(r"(\S+) \[0\] text\n", done.stdout)[1]
    assert before <= datetime.fromisoformat(stamp).replace(tzinfo=zone) <= datetime.now(zone)
    assert done.stderr.startswith("dlrun: ")


@pytest.mark.parametrize(("ranks", "shown"), [("0", "0"), ("2,4-6", "2456"), ("5-99", "56"), ("none", "")])
def test_only_chosen_ranks_are_shown(dlrun, ranks, shown):
    done = DEEP.run(dlrun, "--show-ranks", ranks, "sh", "-c", "echo $RANK; echo $RANK >&2")
    assert done.lines == sorted(done.stderr.splitlines()) == list(shown)


def test_a_hidden_rank_that_fails_has_its_last_words_shown(dlrun):
    script = "[ $RANK != 2 ] || { seq 99999; echo the reason; exit 3; } >&2"
    done = NAMED.run(dlrun, "--show-ranks", "0", "sh", "-c", script, status=3)
    assert done.stderr.endswith("dlrun:   99999\ndlrun:   the reason\n")


@flat_and_deep
def test_logs_hold_every_ranks_exact_bytes_and_are_appended_to(dlrun, layout):
    script = r"printf 'out%s\377\r\nend' $RANK; seq -f err$RANK.%.0f 3000 >&2"
    for _ in range(2):
        done = layout.run(dlrun, "--log-dir", "new/logs", "-l", "--timestamp", "--show-ranks", "1", "sh", "-c", script)
        assert re.findall(r"\[\d\] out\d", done.stdout) == ["[1] out1"]
    logs = dlrun.directory / "new/logs"
    assert len(list(logs.iterdir())) == 2 * layout.size
    for rank in layout.ranks:
        assert (logs / f"rank{rank}.out").read_bytes() == b"\n".join([b"out%d\xff\r\nend" % rank] * 2)
        assert (logs / f"rank{rank}.err").read_text().split() == [f"err{rank}.{n}" for n in range(1, 3001)] * 2


def test_logs_are_written_while_the_job_runs(dlrun):
    log = dlrun.write("logs/rank0.out", "")
    job = dlrun.start("-n1", "--log-dir", "logs", "sh", "-c", "printf early; cat")
    wait_until(lambda: log.read_text() == "early")
    job.close_stdin()
    assert job.wait().stdout == "early"


def test_a_full_disk_under_the_logs_gives_one_warning(dlrun):
    (dlrun.directory / "rank0.out").symlink_to("/dev/full")
    done = PLAIN.run(dlrun, "--log-dir", ".", "seq", "50000")
    [warning] = done.stderr.splitlines()
    assert "No space left on device" in warning
    assert len(done.lines) == 150000
    assert len((dlrun.directory / "rank1.out").read_text().split()) == 50000


@pytest.mark.parametrize("end", ["exit 7", "kill -9 $PPID"], ids=["failed rank", "lost node"])
def test_an_attempts_lines_end_with_it(dlrun, end):
    script = f"[ $DLRUN_ATTEMPT = 0 ] || exec echo next; printf unfinished; {await_file('go')}; {end}"
    flags = ["-H", "a,b", "--via=local", "--spares=1", "--max-restarts=1", "--node-timeout=2s", "--log-dir=logs"]
    job = dlrun.start(*flags, "sh", "-c", script, env={"CUDA_VISIBLE_DEVICES": ""})
    job.wait_for("unfinished")
    log = dlrun.directory / "logs" / "rank0.out"
    wait_until(log.read_text)
    dlrun.write("go", "")
    assert job.wait().stdout == log.read_text() == "unfinished\nnext\n"
