"""--max-restarts, --spares and --min-nodes on one machine."""

import json
import re
import signal

import pytest

from support import wait_until
from support.layouts import DAEMON, DEEP, SIMULATED, await_file, every_layout, printed_pids, survivors

FAIL_ONCE = "[ $DLRUN_ATTEMPT != 0 ] || { [ $RANK != 1 ] || exit 7; exec sleep 600; }"


def own_lines(done):
    """But for the time account, whose figures vary."""
    return re.findall("^dlrun: (?!time: )(.*)", done.stderr, re.MULTILINE)


@every_layout
def test_every_rank_starts_again(dlrun, layout):
    script = f"{FAIL_ONCE}; echo $RANK $TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS"
    done = layout.run(dlrun, "--max-restarts=2", "--report=r.json", "sh", "-c", script)
    assert done.lines == [f"{rank} 1/2" for rank in layout.ranks]
    assert "exited with status 7" in own_lines(done)[0]
    assert own_lines(done)[1:] == ["restart 1 of 2"]
    report = json.loads((dlrun.directory / "r.json").read_text())
    assert (report["status"], report["cause"]) == ("ok", None)
    assert [attempt["exit_code"] for attempt in report["attempts"]] == [7, 0]


def test_the_budget_is_the_jobs_and_the_last_cause_gives_the_status(dlrun):
    script = "[ $RANK != $((DLRUN_ATTEMPT + 1)) ] || exit $((10 + RANK)); exec sleep 600"
    done = dlrun.run(*SIMULATED.flags, "--max-restarts=2", "sh", "-c", script, status=13)
    steps = [line for line in own_lines(done) if not line.startswith(("rank", "simulating"))]
    assert steps == [
        "restart 1 of 2",
        "waiting 1s before the next attempt",
        "restart 2 of 2",
        "gave up after 2 restarts",
    ]


def test_nothing_of_the_last_attempt_is_left(dlrun):
    script = f"""if [ $DLRUN_ATTEMPT = 0 ]; then
    {DAEMON} >daemon$RANK; until [ -s daemon0 ] && [ -s daemon3 ]; do sleep 0.02; done
    echo $DLRUN_SCRATCH >scratch$RANK; [ $RANK != 0 ] || exit 1; exec sleep 600
fi
for pid in $(cut -d' ' -f2 daemon*); do ! kill -0 $pid 2>/dev/null || echo alive; done
[ ! -e "$(cat scratch0)" ] && echo clean"""
    assert SIMULATED.run(dlrun, "--max-restarts=1", "--grace=0.1", "sh", "-c", script).lines == ["clean"] * 4


def test_each_attempt_has_an_empty_store_on_a_port_of_its_own(dlrun):
    dlrun.write(
        "count.py",
        """import os, socket, struct, sys
store = socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
store.sendall(struct.pack("=BIBQ2sq", 0, 0x3C85F7CE, 4, 2, b"/k", 1))
print(*struct.unpack("q", store.recv(8)), os.environ["MASTER_PORT"])
sys.exit(os.environ["DLRUN_ATTEMPT"] == "0")
""",
    )
    first, second = (line.split() for line in dlrun.run("--max-restarts=1", "count.py").stdout.splitlines())
    assert first[0] == second[0] == "1"
    assert first[1] != second[1]
    assert dlrun.run("--max-restarts=1", f"--master-port={first[1]}", "count.py").lines == [f"1 {first[1]}"] * 2


def test_the_next_attempt_resumes_from_the_newest_checkpoint(dlrun):
    script = """[ -z "$DLRUN_RESUME_FROM" ] || exec cat "$DLRUN_RESUME_FROM/$RANK"
for step in 1 2; do dlrun-out checkpoint $step -- sh -c "echo $step >\\$DLRUN_CHECKPOINT_DIR/$RANK"; done; exit 1"""
    assert SIMULATED.run(dlrun, "--max-restarts=1", "--output-dir=out", "sh", "-c", script).lines == ["2"] * 4


def test_logs_and_stdin_go_on(dlrun):
    job = dlrun.start(
        "--max-restarts=1", "--log-dir=logs", "sh", "-c", "echo ready; read word; echo $word; [ $word = b ]"
    )
    for count, word in enumerate("ab", 1):
        job.wait_for("^ready$", count=count)
        job.write(word + "\n")
    job.wait()
    assert (dlrun.directory / "logs/rank0.out").read_text().split() == ["ready", "a", "ready", "b"]


@pytest.mark.parametrize("trap", ["exit 0", "exit 1"])
def test_a_stop_is_never_a_success_or_followed_by_a_restart(dlrun, trap):
    job = SIMULATED.start(dlrun, "--max-restarts=3", "sh", "-c", f"trap '{trap}' TERM; echo up; {await_file('never')}")
    job.wait_for("^up$", count=4)
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).lines == ["up"] * 4


def test_a_stop_ends_the_pause_between_attempts(dlrun):
    job = dlrun.start("--max-restarts=30", "false")
    job.wait_for("waiting 1s before", stream="stderr")
    job.send_signal(signal.SIGTERM)
    assert own_lines(job.wait(-signal.SIGTERM))[-1] == "the job was stopped by SIGTERM"


def test_what_cannot_start_is_not_tried_again(dlrun):
    dlrun.write("broken", "#!/nonesuch\n")
    for program, status in [("nonesuch", 127), ("./broken", 126)]:
        assert "restart" not in dlrun.run("--max-restarts=3", program, status=status).stderr


def test_a_node_that_fails_twice_is_replaced(dlrun):
    script = "[ $DLRUN_HOST != sim0 ] || exit 1; [ $DLRUN_ATTEMPT = 2 ] || exec sleep 600; echo $RANK $DLRUN_HOST"
    done = dlrun.run("--simulate", "-N2", "--spares=1", "--max-restarts=2", "sh", "-c", script)
    assert done.lines == ["0 sim1", "1 sim2"]
    assert "restart 2 of 2, without sim0, with sim2" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_job_shrinks_when_an_inner_agent_is_gone_and_keeps_those_below_it(dlrun, number):
    script = (
        "[ $DLRUN_ATTEMPT = 0 ] || exec echo last $DLRUN_HOST; echo $DLRUN_HOST $PPID; echo rank $$; exec sleep 600"
    )
    job = DEEP.start(dlrun, "--max-restarts=1", "--min-nodes=2", "--node-timeout=1", "sh", "-c", script)
    printed_pids(job, "rank", 7)
    (agent,) = printed_pids(job, "n1", 1)
    next(process for process in job.descendants() if process.pid == agent).send_signal(number)
    assert job.wait().wait_for(r"^last (\S+)$", count=6)
    assert sorted(job.wait_for(r"^last (\S+)$")) == [f"n{index}" for index in range(2, 8)]
    assert "restart 1 of 1 on 6 nodes, without n1" in job.stderr


def test_agents_wait_for_no_call_once_the_restarts_are_used_up(dlrun):
    script = f"{FAIL_ONCE}; echo agent $PPID; exec sleep 600"
    job = DEEP.start(dlrun, "--max-restarts=1", "--node-timeout=2", "sh", "-c", script)
    agents = printed_pids(job, "agent", DEEP.size)
    launcher = job.descendants()[0]
    launcher.send_signal(signal.SIGSTOP)
    wait_until(lambda: not survivors(agents))
    launcher.send_signal(signal.SIGCONT)
    job.wait(125)


def test_without_enough_nodes_the_job_says_why_it_ends(dlrun):
    job = dlrun.start(
        "--simulate",
        "-N2",
        "--max-restarts=1",
        "--node-timeout=0.5",
        "sh",
        "-c",
        "[ $RANK = 0 ] || kill -9 $PPID; exec sleep 600",
    )
    assert "cannot restart: the job needs 2 nodes, but has 1 left" in job.wait(125).stderr


def test_spares_are_planned_and_checked(dlrun):
    assert "2 workers on 2 nodes" in (plan := dlrun.run("-H", "a,b,c", "--spares=1", "--dry-run", "true")).stdout
    assert "Spares: c\n" in plan.stdout
    assert "add --max-restarts" in plan.stderr
    done = dlrun.run("-H", "a,b", "-N2", "--spares=1", "true", status=125)
    assert "needs 2 nodes and 1 spare, but is offered 2" in done.stderr
