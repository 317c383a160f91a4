"""Input past a limit is refused, with the figure that the man page gives, under a cap on memory."""

import os
import re

import pytest

from support.manual import man_section

CAPPED = "ulimit -v 262144; "
DRY = "dlrun --dry-run"
SLURM = "SLURM_JOB_ID=1 SLURM_JOB_NODELIST"


def variables(count, size, name="A"):
    return f"<(seq -f '{name}%.0f={'x' * size}' {count})"


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f"{DRY} --hostfile /dev/zero", "16 MiB"),
        (f"{DRY} --hostfile <(yes a)", "16 MiB"),
        (f"{DRY} --env-file /dev/zero", "16 MiB"),
        (f"{DRY} --nnodes 2 --node-rank 0 --master-addr 127.0.0.1 --secret-file /dev/zero", "16 MiB"),
        (f"PBS_NODEFILE=/dev/zero {DRY}", "16 MiB"),
        (f"PE_HOSTFILE=/dev/zero {DRY}", "16 MiB"),
        (f"LSB_DJOB_HOSTFILE=/dev/zero {DRY}", "16 MiB"),
        (f"{DRY} --hostfile <(yes '' | head -c 16000000)", "2097152"),
        (f"{DRY} --hostfile <(yes a | tr '\\n' ' ' | head -c 16000000)", "1 MiB"),
        (f"mkfifo pipe; {DRY} --hostfile pipe", "3s"),
        (f"{DRY} -H 'a[1-99999]b[1-99999]'", "65536"),
        (f"{DRY} -H 'a[1-65536],b'", "65536"),
        (f"{DRY} --simulate -N65536 --spares 1", "65536"),
        (f"{SLURM}='a[1-99999]b[1-99999]' {DRY}", "65536"),
        (f"{DRY} -H {'a' * 256}", "255"),
        (f"{DRY} -H a:16385", "16384"),
        (f"LSB_MCPU_HOSTS='a 2000000000' {DRY}", "16384"),
        (f"{DRY} -n 1048577", "1048576"),
        (f"{DRY} --simulate -N65536 -g16384", "1048576"),
        (f"{DRY} -H 'a[1-65536]:16384'", "1048576"),
        (f"{SLURM}='a[1-9999]' SLURM_TASKS_PER_NODE='16384(x9999)' {DRY}", "1048576"),
        (f"{DRY} --hostfile <(yes 'a[1-1000]' | head -n 2000)", "1048576"),
        (f"{DRY} -H 'a[1-65536]' --include 'a[1-65536]:0-16383'", "2097152"),
        (f"{DRY} --env-file {variables(1_000_000, 1)}", "65536"),
        (f"{DRY} --env-file {variables(4000, 1000)} --env-file {variables(4000, 1000, 'B')}", "6 MiB"),
    ],
    ids=lambda text: text[:70],
)
def test_past_a_limit(machine, command, limit):
    done = machine.run("bash", "-c", f"{CAPPED}{command} true", status=125)
    _, hint = done.stderr.splitlines()
    assert re.search(rf"\b{limit}\b", done.stderr)
    assert hint.startswith("dlrun: hint: ")
    assert re.search(rf"\b{limit}\b", man_section("dlrun", "LIMITS"))


def test_a_variable_may_be_as_long_as_linux_allows(dlrun):
    value = "x" * (32 * os.sysconf("SC_PAGESIZE") - len("A=\0"))
    dlrun.write("vars", f"A={value}\n")
    assert dlrun.run("-n1", "--env-file=vars", "printenv", "A").stdout == value + "\n"
    dlrun.write("vars", f"A={value}x\n")
    assert "vars: the variable 'A' is longer than" in dlrun.run("--env-file=vars", "true", status=125).stderr


def test_a_pipes_writer_may_take_longer_than_it_had_to_open_it(machine):
    done = machine.run("bash", "-c", f"mkfifo pipe; (sleep 4; echo late) >pipe & {DRY} --hostfile pipe true")
    assert "late" in done.stdout


@pytest.mark.parametrize("form", ["", "--json"])
def test_the_plan_of_the_largest_job_comes_under_the_cap(machine, form):
    done = machine.run("bash", "-c", f"{CAPPED}{DRY} {form} -H 'n[1-65536]:16' true | head -n 100")
    assert len(done.lines) == 100
    assert done.stderr == ""
