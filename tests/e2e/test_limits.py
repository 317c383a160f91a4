"""Large jobs under a small `ulimit -n`."""

import pytest


def test_a_low_soft_limit_is_no_obstacle(machine):
    done = machine.run("bash", "-c", "ulimit -Sn 32; dlrun --simulate -N20 -g8 --log-dir logs printenv RANK")
    assert sorted(map(int, done.lines)) == list(range(160))


def test_1024_ranks_on_one_host_under_the_usual_soft_limit(machine):
    done = machine.run("bash", "-c", "ulimit -Sn 1024; dlrun -n1024 sh -c 'echo $RANK $(ulimit -Sn)'")
    assert sorted(done.lines) == sorted(f"{rank} 1024" for rank in range(1024))


@pytest.mark.parametrize("flags", ["-n64", "-n64 --log-dir logs", "--simulate -N64"])
def test_a_low_hard_limit_gives_one_message_that_names_it(machine, flags):
    done = machine.run("bash", "-c", f"ulimit -n 48; dlrun -q {flags} sleep 600", status=125)
    message, hint = done.stderr.splitlines()
    assert "Too many open files" in message
    assert "ulimit" in hint


def test_every_tight_limit_gives_success_or_an_explanation(machine):
    statuses = set()
    for limit in range(5, 33):
        done = machine.run("bash", "-c", f"ulimit -n {limit}; exec dlrun -n2 echo ran", status=None)
        statuses.add(done.status)
        if done.status == 0:
            assert done.lines == ["ran"] * 2
        else:
            assert "Too many open files" in done.stderr, limit
            assert all(line.startswith("dlrun: ") for line in done.stderr.splitlines()), limit
    assert statuses == {0, 125}
