"""No login shell, and nothing that it prints, changes what the workers get."""

import os
import shutil

import pytest

from support import DLRUN
from support.remote import DEEP_TREE, the_error

AWKWARD = [b"", b" a  b ", b"'", b'"', b"\\", b"$HOME", b"`id`", b"*", b"~", b"!1", b"a\nb", b"\t\r", b"\xff\xfe"]
AWKWARD += [b"{a,b}", b"#", b"&;|<>()", b"--help", b"--", b"=ls", "é✓".encode(), b"x" * 100_000]
FOLDER = os.fsdecode(b'it\'s "my" $dir (1) [a] {b,c} !x `y` \\ *?;&#~=%^ \xc3\xa9\xff')

REPORT = """#!/bin/sh
exec >"$OUT/rank$RANK"
printf '%s\\0' "$(readlink /proc/$PPID/exe)" "$(pwd -P)" "$@"
exec cat /proc/$$/environ
"""

CHATTER = """echo 'Welcome! Your quota is 99% used.'
echo 'dlrun-agent is a word that a banner may hold'
sh -c 'echo module: not found >&2; seq 5000; seq 5000 >&2'
cd /
printf '\\033[1m\\377no newline'"""


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh"])
def test_everything_arrives_byte_for_byte(make_cluster, shell):
    cluster = make_cluster(3)
    cluster.set_shell(shell)
    cluster.set_startup_file(CHATTER)
    directory = cluster.write(f"{FOLDER}\nline/report", REPORT).parent
    dlrun = shutil.copy(DLRUN, cluster.write(f"{FOLDER}/dlrun", ""))
    variables = {f"VALUE{index}": value for index, value in enumerate(AWKWARD)}

    environment = variables | DEEP_TREE | {"OUT": cluster.directory}
    argv = [dlrun, "-H", "n[1-3]", "-x", b"GIVEN=a'\n\xff", "report", *AWKWARD]
    # The fixture's env would take a program with "=" in its path for a variable.
    job = cluster.run("sh", "-c", 'exec "$@"', "sh", *argv, cwd=directory, env=environment)

    assert (job.stdout, job.stderr) == ("", "")
    for rank in range(3):
        program, where, *rest = (cluster.directory / f"rank{rank}").read_bytes().split(b"\0")
        assert (program, where) == (bytes(dlrun), bytes(directory))
        assert rest[: len(AWKWARD)] == AWKWARD
        assert {name.encode() + b"=" + value for name, value in variables.items()} | {b"GIVEN=a'\n\xff"} <= set(rest)


def test_the_users_variables_win_but_the_login_is_the_nodes(make_cluster):
    cluster = make_cluster(1)
    cluster.set_startup_file("export BOTH=node ONLY=node")
    environment = {"BOTH": "user", "DISPLAY": ":7", "SSH_AUTH_SOCK": "/tmp/agent", "TMPDIR": "/tmp/of-head"}
    cluster.run("mkdir", "/tmp/of-head")
    script = "echo $BOTH $ONLY ${DISPLAY-unset} ${SSH_AUTH_SOCK-unset} ${TMPDIR-unset}"
    assert (
        cluster.run("dlrun", "-H", "n1", "sh", "-c", script, env=environment).stdout == "user node unset unset unset\n"
    )


def test_start_up_file_that_exits(make_cluster):
    cluster = make_cluster(2)
    cluster.set_startup_file('if [ "$(hostname)" = n2 ]; then echo "You have no job on this node"; exit 1; fi')
    error = the_error(cluster.run("dlrun", "-H", "n1,n2", "true", status=125))
    assert "dlrun did not start on n2" in error
    assert "You have no job on this node" in error


def test_start_up_file_that_goes_on_printing(make_cluster):
    cluster = make_cluster(1)
    cluster.set_startup_file("(until [ -e /tmp/started ]; do sleep 0.02; done; echo late) &")
    job = cluster.run("dlrun", "-H", "n1", "sh", "-c", "touch /tmp/started; exec sleep 1000", status=125)
    assert "lost node n1: another process wrote to the agent's stdout" in the_error(job)
