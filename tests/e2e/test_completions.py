"""Presses Tab in real shells."""

import itertools

import pytest

from support.manual import help_commands, help_options
from support.paths import ROOT

# Ctrl-T prints the line and clears it.
SHELLS = {
    "bash": (
        ["bash", "--rcfile", "start-up", "-i"],
        "start-up",
        rf"""
        source {ROOT}/completions/dlrun.bash
        bind -x '"\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='""",
    ),
    "zsh": (
        ["zsh", "--no-globalrcs", "-i"],
        ".zshrc",
        f"""
        fpath=({ROOT}/completions ${{(M)fpath:#*/Completion(|/Base|/Unix|/Zsh)}} ${{(M)fpath:#*/zsh/*/functions}})
        autoload -U compinit; compinit -u -D; unsetopt autolist
        show() {{ print -r -- "<<$BUFFER>>"; BUFFER= }}; zle -N show; bindkey -e; bindkey '^T' show""",
    ),
}


@pytest.fixture(params=SHELLS)
def complete(machine, request):
    """Gives what Tab makes of a line, less the mark that ends a whole word."""
    argv, name, start_up = SHELLS[request.param]
    machine.write(name, f"{start_up}\nPS1='ready> '\n")
    for path in ["train_it.py", "cluster.txt", "runs/a", "runner.txt"]:
        machine.write(path, "")
    terminal = machine.start(*argv, terminal=True, env={"HISTFILE": "", "INPUTRC": "/dev/null", "MY_SETTING": "1"})
    terminal.wait_for("ready> ")
    counts = itertools.count(1)

    def press_tab(line):
        count = next(counts)
        terminal.write(f"{line}\t\x14")
        return terminal.wait_for("<<(.*?)>>", count=count)[-1].rstrip(" =/")

    yield press_tab
    assert "_dlrun" not in terminal.stdout  # As in an error's message.
    terminal.kill()


def check(complete, cases):
    """In each case, Tab is to add what follows the ^."""
    results = {case: complete(case.partition("^")[0]) for case in cases}
    assert {case: result for case, result in results.items() if result != case.replace("^", "")} == {}


def test_flags_their_values_and_the_program(complete):
    cases = [
        "dlrun --simu^late",
        "dlrun --rdzv-e^ndpoint",
        "dlrun --tim^estamp",  # srun's --time gives way.
        "dlrun --nproc_p^er_node",
        "dlrun --rdzv_e^ndpoint",
        "dlrun --nproc-per-node g^pu",
        "dlrun --nproc_per_node=a^uto",
        "dlrun --via sr^un",
        "dlrun --via=l^ocal",
        "dlrun --stdin n^one",
        "dlrun --requeue=f^ramework",
        "dlrun --hostfile clu^ster.txt",
        "dlrun --env-file=clu^ster.txt",
        "dlrun --log-dir ru^ns",
        "dlrun -x MY_SET^TING",
        "dlrun --grace clu^",
        "dlrun -N2 -g 4 train_^it.py",
        "dlrun printen^v",
        "dlrun -- printen^v",
        "dlrun -H a:4,b:4 --ssh 'ssh -p 22' --simu^late",
        "dlrun -np 2 --nproc_per_node 2 -mca a b --nnodes 2 --simu^late",
        "dlrun -l train_it.py --simu^",
        "dlrun -m package --simu^",
        "dlrun -l train_it.py --data clu^ster.txt",
    ]
    check(complete, cases)


def test_every_option_and_command_of_the_helps(machine, complete):
    def cases(before, words):
        unique = [word for word in words if len(word) > 2 and sum(it.startswith(word[:-1]) for it in words) == 1]
        assert unique
        return [f"{before} {word[:-1]}^{word[-1]}" for word in unique]

    check(complete, cases("dlrun", help_options(machine.run("dlrun", "--help=all").stdout.partition("Flags of")[0])))
    for tool in ["dlrun-out", "dlrun-ctl"]:
        check(complete, cases(tool, help_commands(machine.run(tool, "--help").stdout)))


def test_the_tools_options_and_operands(machine, complete):
    job = machine.start("dlrun", "-n1", "sh", "-c", "echo $DLRUN_JOB_ID; exec sleep 600")
    [job_id] = job.wait_for(r"^(\w+)\n")
    cases = [
        "dlrun-out once data --per^-node",
        "dlrun-out barrier data --per^",
        "dlrun-out once data -- printen^v",
        "dlrun-out gc runs --keep-l^ast",
        "dlrun-out ls ru^ns",
        "dlrun-ctl status --j^son",
        "dlrun-ctl list --her^e",
        "dlrun-ctl signal K^ILL",
        f"dlrun-ctl stacks {job_id[:-2]}^{job_id[-2:]}",
        f"dlrun-ctl signal USR1 {job_id[:-2]}^{job_id[-2:]}",
    ]
    check(complete, cases)
    job.send_signal(15)
    job.wait(None)
