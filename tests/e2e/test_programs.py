"""How PROGRAM is found and run."""

import os
import sys

import pytest

from support.layouts import NAMED, flat_and_deep
from support.paths import SEARCH_PATH


def saying(text):
    return f'#!/bin/sh\necho {text} "$@"\n'


def test_path_comes_before_the_working_directory(dlrun):
    dlrun.write("train", saying("here"))
    dlrun.write("bin/train", saying("path"))
    dlrun.write("first/train", "not executable")
    path = {"PATH": f"first:{dlrun.directory}/bin:{SEARCH_PATH}"}
    assert dlrun.run("-n1", "train").stdout == "here\n"
    assert dlrun.run("-n1", "train", env=path).stdout == "path\n"
    assert dlrun.run("-n1", "./train", env=path).stdout == "here\n"
    assert dlrun.run("-n1", "-x", "PATH=bin", "train").stdout == "path\n"


@pytest.mark.parametrize("name", ["-dash", "two words", os.fsdecode(b"\xff"), "a=b", "help"])
def test_no_name_is_special(dlrun, name):
    dlrun.write(name, saying("ran"))
    assert dlrun.run("-n1", "--", name, "-n", "--", "x").stdout == "ran -n -- x\n"


def test_options_end_at_the_program(dlrun):
    dlrun.write("train", saying("ran"))
    assert dlrun.run("-n1", "train", "--dry-run", "-n4", "--help").stdout == "ran --dry-run -n4 --help\n"


@pytest.mark.parametrize("words", [["train.py"], ["-m", "train"], ["-mtrain"]], ids=" ".join)
def test_python_runs_scripts_and_modules_unbuffered(dlrun, words):
    dlrun.write("sibling.py", "")
    dlrun.write("train.py", "import sibling, sys; print(__name__, sys.argv[1:], sys.stdout.write_through)")
    done = NAMED.run(dlrun, *words, "-m", "a b", env={"PYTHONUNBUFFERED": ""})
    assert done.lines == ["__main__ ['-m', 'a b'] True"] * 3


def test_a_script_named_like_an_option_is_still_a_script(dlrun):
    dlrun.write("-c.py", "print('ran')")
    assert dlrun.run("-n1", "--", "-c.py").stdout == "ran\n"


def test_the_choice_of_python(dlrun):
    dlrun.write("train.py", "")
    flags = ["-n1", "-x", "PATH=bin"]
    assert "neither python nor python3" in dlrun.run(*flags, "train.py", status=127).stderr
    for name in ["python3", "python"]:
        dlrun.write(f"bin/{name}", saying(name))
        assert dlrun.run(*flags, "train.py", "x").stdout == f"{name} -u train.py x\n"
    env = {"PYTHON_EXEC": dlrun.write("chosen", saying("chosen"))}
    assert dlrun.run("-n1", "-m", "a.b", env=env).stdout == "chosen -u -m a.b\n"
    env["PYTHON_EXEC"] = "absent"
    assert "PYTHON_EXEC" in dlrun.run("-n1", "train.py", env=env, status=127).stderr


def test_a_virtual_environment_is_kept(dlrun):
    dlrun.write("train.py", "import sys; print(sys.prefix)")
    assert dlrun.run("-n1", "train.py", env={"PYTHON_EXEC": sys.executable}).lines == [sys.prefix]


@flat_and_deep
@pytest.mark.parametrize(
    ("program", "status", "words"),
    [
        ("absent", 127, "neither on PATH nor in"),
        ("./absent", 127, "does not exist"),
        ("absent.py", 127, "absent.py"),
        ("", 127, "not found"),
        ("train", 127, "did you mean 'train.py'"),
        ("plain", 126, "chmod +x"),
        ("folder", 126, "Is a directory"),
        ("windows", 126, "Windows line ends"),
        ("headless", 126, "needs a #! line"),
    ],
)
def test_a_program_that_cannot_run_gets_one_message(dlrun, layout, program, status, words):
    dlrun.write("train.py", "")
    dlrun.write("plain", "true\n")
    dlrun.write("folder/file", "")
    dlrun.write("windows", "#!/bin/sh\r\ntrue\r\n")
    dlrun.write("headless", "true\n").chmod(0o755)
    done = layout.run(dlrun, program, status=status)
    message, hint = done.stderr.splitlines()
    assert words in done.stderr
    assert any(f" on {host}" in message for host in layout.hosts)
    assert hint.startswith("dlrun: hint: ")
