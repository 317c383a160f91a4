"""--help, the man pages that it must agree with, and suggestions."""

import re

import pytest

from support.manual import help_commands, help_options, man_flags, man_section
from support.paths import ROOT

TOOLS = ["dlrun-out", "dlrun-ctl"]


def items(source):
    return "\n".join(re.findall(r"^\.It .*", source, re.M))


@pytest.mark.parametrize("program", ["dlrun", *TOOLS])
def test_help_fits_two_screens_and_opens_with_examples(machine, program):
    done = machine.run(program, "--help")
    lines = done.stdout.splitlines()
    assert len(lines) <= 80
    assert [line for line in lines if len(line) > 80] == []
    assert lines[3] == "Examples:"
    assert all(line.startswith(f"  {program} ") for line in lines[4:7])
    assert done.stderr == ""
    assert machine.run(program, "-h").stdout == done.stdout


@pytest.mark.parametrize("page", sorted((ROOT / "man").iterdir()), ids=lambda page: page.name)
def test_mandoc_has_no_warning(machine, page):
    assert machine.run("mandoc", "-T", "lint", "-W", "warning", page).stdout == ""


def own_options(dlrun):
    return help_options(dlrun.run("--help=all").stdout.partition("Flags of torchrun")[0])


def test_help_and_the_man_page_have_the_same_options(dlrun):
    described = man_flags(items(man_section("dlrun", "OPTIONS")))
    assert described == {*own_options(dlrun), "-np"}


def test_help_and_the_man_page_have_the_same_choices_and_defaults(dlrun):
    options = own_options(dlrun)
    defaults = 0
    for entry in man_section("dlrun", "OPTIONS").split("\n.It ")[1:]:
        head, _, body = entry.partition("\n")
        line = options[min(man_flags(head) - {"-np"})]
        usage, _, about = line.strip().partition("  ")
        choices = set(re.findall(r"(?<=[ |:=])[a-z0-9]+\b", usage))
        words = re.search(r"\bCm (.*)", head)
        listed = set(re.findall(r"\w+", re.sub(r"\| Ar \w+", "", words[1]))) if words else set()
        assert choices <= listed, line
        assert listed <= choices or "|" not in usage, line
        if default := re.search(r"\(default: (\d+s?)\)", about):
            assert f"default is {default[1]}." in body, line
            defaults += 1
    assert defaults > 0


@pytest.mark.parametrize("peer", ["torchrun", "srun", "mpirun"])
def test_the_man_page_has_the_flags_of_each_peer_and_no_others(dlrun, peer):
    def plain(names):  # mpirun's take one hyphen or two.
        return {name.lstrip("-") if peer == "mpirun" else name for name in names}

    text = dlrun.run("--help=all").stdout
    listed = help_options(re.search(rf"^Flags of {peer}.*\n((  .*\n)+)", text, re.M)[1])
    described = plain(man_flags(man_section("dlrun", f"FLAGS OF {peer.upper()}")))
    assert plain(listed) - described == set()
    if peer == "mpirun":
        assert described - plain(help_options(text)) == set()
    else:
        assert {name for name in described if not {name, "-" + name} & set(help_options(text))} == set()


@pytest.mark.parametrize("program", TOOLS)
def test_a_tools_help_and_man_page_have_the_same_commands_and_options(machine, program):
    text = machine.run(program, "--help").stdout
    source = man_section(program, "SYNOPSIS") + items(man_section(program, "DESCRIPTION"))
    commands = help_commands(text)
    assert set(re.findall(r"^\.It Cm (\S+)", source, re.M)) == set(commands)
    assert man_flags(source) == {*help_options(text), *re.findall(r"\B--?[a-z][a-z-]*", "".join(commands.values()))}


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("dlrun --hsotfile h true", "--hostfile"),
        ("dlrun -hostfiel h true", "--hostfile"),
        ("dlrun --ndoes=2 true", "--nodes"),
        ("dlrun -nodez 2 true", "--nodes"),
        ("dlrun --Label true", "--label"),
        ("dlrun --dryrun true", "--dry-run"),
        ("dlrun --max_restrats 1 true", "--max-restarts"),
        ("dlrun --audit true", "--audit-writes"),
        ("dlrun --rdzv_endpiont a true", "--rdzv-endpoint"),
        ("dlrun --overlpa true", "--overlap"),
        ("dlrun-out pubish a", "publish"),
        ("dlrun-out --verison", "--version"),
        ("dlrun-out once a --shar -- true", "--share"),
        ("dlrun-out gc . --keep-lats=2", "--keep-last"),
        ("dlrun-ctl stauts", "status"),
        ("dlrun-ctl status --jsno", "--json"),
    ],
)
def test_a_slip_gets_a_suggestion(machine, command, meant):
    assert machine.run(*command.split(), status=125).stderr.endswith(f": hint: did you mean {meant}?\n")


@pytest.mark.parametrize(
    "command", ["dlrun --lr 3 true", "dlrun --batch-size 3 true", "dlrun-out frob", "dlrun-ctl halt"]
)
def test_what_resembles_nothing_points_to_the_help(machine, command):
    assert "--help lists" in machine.run(*command.split(), status=125).stderr
