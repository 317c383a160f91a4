"""The rules of conftest.py do fail the tests that break them."""

import sys

import pytest

from support import ROOT, is_alive


def run_pytest(machine, source, *, status, ci=None):
    machine.write("test_inner.py", source)
    script = (
        "import conftest, pytest; conftest.SURVIVOR_TIMEOUT = 0.2; exit(pytest.main(['--basetemp=tmp'], [conftest]))"
    )
    return machine.run(sys.executable, "-Bc", script, env={"PYTHONPATH": ROOT / "tests", "CI": ci}, status=status)


def test_a_surviving_daemon_fails_its_test_and_is_killed(machine):
    source = "import os\ndef test(): os.system('env -i setsid sleep 600 >/dev/null 2>&1 & echo $! >pid')"
    done = run_pytest(machine, source, status=1)
    pid = int((machine.directory / "pid").read_text())
    assert f" {pid} (" in done.stdout
    assert not is_alive(pid)


@pytest.mark.usefixtures("make_cluster")
def test_a_survivor_on_a_host_fails_its_test(machine):
    source = "def test(make_cluster): make_cluster(1).run('ssh', 'n1', 'setsid -f sleep 600 >/dev/null 2>&1')"
    done = run_pytest(machine, source, status=1)
    assert "these survive" in done.stdout
    assert "sleep 600" in done.stdout


def test_a_skip_is_loud_and_in_ci_a_failure(machine):
    source = "import pytest\ndef test(): pytest.skip('no root')"
    assert "1 TESTS DID NOT RUN" in run_pytest(machine, source, status=0).stdout
    assert "no test may be skipped" in run_pytest(machine, source, status=1, ci="true").stdout


def test_commands_get_exact_bytes_and_none_of_the_machines_variables(machine, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    script = 'printf %s "$0$V${SLURM_JOB_ID-}"; cat'
    assert machine.run("sh", "-c", script, b"\xff", env={"V": b"\xfe"}, input=b"\r\0").stdout_bytes == b"\xff\xfe\r\0"


def test_ctrl_c_on_a_terminal_interrupts(machine):
    command = machine.start("sh", "-c", "trap 'exit 9' INT; echo ready; read line", terminal=True)
    command.wait_for("ready")
    command.write("\x03")
    command.wait(9)


@pytest.mark.usefixtures("make_cluster")
@pytest.mark.parametrize(("env", "asked"), [({}, False), ({"RES_OPTIONS": "timeout:1 attempts:1"}, True)])
def test_a_command_asks_no_name_server(machine, env, asked):
    machine.write("resolv.conf", "nameserver 127.0.0.1\n")
    machine.write("nsswitch.conf", "hosts: dns\n")
    script = """
import select, socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
socket.getfqdn("made-up.invalid")
print(bool(select.select([server], [], [], 0)[0]))
"""
    enter = 'ip link set lo up; for file in *.conf; do mount --bind $file /etc/$file; done; exec "$@"'
    done = machine.run("unshare", "--net", "--mount", "sh", "-ec", enter, "sh", sys.executable, "-c", script, env=env)
    assert done.lines == [str(asked)]
