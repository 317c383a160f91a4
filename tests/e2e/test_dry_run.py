"""The plan that --dry-run prints, from every source of hosts that needs no cluster."""

import codecs
import itertools
import json
import socket

import pytest

from support.layouts import NO_GPUS, every_layout

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}


def plan(dlrun, flags, env=NO_GPUS):
    return json.loads(dlrun.run("--dry-run", "--json", *flags.split(), "train", env=env).stdout)


def shape(document):
    """As in "a:2 b:1"."""
    assert [rank["rank"] for rank in document["ranks"]] == list(range(document["world_size"]))
    nodes = itertools.groupby(rank["host"] for rank in document["ranks"])
    return " ".join(f"{host}:{len(list(ranks))}" for host, ranks in nodes)


def test_the_table(dlrun):
    done = dlrun.run("--dry-run", "-H", "localhost,far", "-g2", "--cpu-bind=none", "train", env=FOUR_GPUS)
    assert done.stdout.splitlines() == [
        "4 workers on 2 nodes (source: hosts)",
        "RANK  LOCAL  NODE  HOST       VIA    GPU  NUMA  CPUS  NIC",
        "0     0      0     localhost  local  4    -     -     -",
        "1     1      0     localhost  local  5    -     -     -",
        "2     0      1     far        ssh    ?    ?     ?     ?",
        "3     1      1     far        ssh    ?    ?     ?     ?",
        "?: known only once the node is reached",
    ]


def test_json_has_null_for_what_only_a_remote_node_knows(dlrun):
    document = plan(dlrun, "-H far,near -g2", FOUR_GPUS)
    assert {"version": 1, "source": "hosts", "world_size": 4}.items() <= document.items()
    rank = document["ranks"][2]
    expected = {"rank": 2, "local_rank": 0, "node_rank": 1, "host": "near", "gpu": None, "cpus": None}
    assert expected.items() <= rank.items()
    assert rank["env"]["MASTER_PORT"] is None
    assert "CUDA_VISIBLE_DEVICES" not in rank["env"]


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["table", "json"])
def test_it_starts_nothing_and_shows_no_secret(dlrun, form):
    tripwire = dlrun.write("tripwire", "#!/bin/sh\ntouch started\n")
    dlrun.write("vars", "FROM_FILE=hunter2\n")
    flags = ["-H", "localhost,far", "--ssh", tripwire, "--log-dir", "logs", "--env-file", "vars", "-x", "KEY=hunter2"]
    done = dlrun.run("--dry-run", *form, *flags, "-x", "TOKEN", tripwire, env={"TOKEN": "hunter2", "PASS": "hunter2"})
    assert "far" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert sorted(path.name for path in dlrun.directory.iterdir()) == ["tripwire", "vars"]


@every_layout
@pytest.mark.parametrize("gpus", [NO_GPUS, FOUR_GPUS], ids=["cpu", "gpu"])
def test_it_equals_what_a_launch_gives(dlrun, layout, gpus):
    foreseen = json.loads(layout.run(dlrun, "--dry-run", "--json", "true", env=gpus).stdout)["ranks"]
    layout.run(dlrun, "sh", "-c", "env > env$RANK", env=gpus)
    assert len(foreseen) == len(list(dlrun.directory.iterdir())) >= layout.size
    for rank in foreseen:
        lines = (dlrun.directory / f"env{rank['rank']}").read_text().splitlines()
        actual = dict(line.split("=", 1) for line in lines)
        assert (rank["host"], rank["gpu"]) == (actual["DLRUN_HOST"], actual.get("DLRUN_GPU"))
        differing = {name for name, value in rank["env"].items() if value is not None and value != actual[name]}
        assert differing == {"DLRUN_JOB_ID", "TORCHELASTIC_RUN_ID"}


def test_json_stays_valid_with_bytes_that_are_not_utf_8(dlrun):
    done = dlrun.run("--dry-run", "--json", "--log-dir", b'\xff"', "true", env={"CUDA_VISIBLE_DEVICES": b"\xfe"})
    assert json.loads(done.stdout_bytes)["world_size"] == 1


SAVED = "# GPUs\nb slots=2\n\na slots=1\n"
HOSTFILES = {
    "open-mpi": "b slots=2 max_slots=8 # comment\na\n",
    "repeated": "b\na\nb\n",
    "hydra": "b:2\na:1\n",
    "deepspeed": SAVED,
    "crlf": SAVED.replace("\n", "\r\n"),
    "cr": SAVED.replace("\n", "\r"),
    "bom": codecs.BOM_UTF8 + b"b slots=2\na slots=1\n",
    "utf-16": SAVED.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + SAVED.encode("utf-16-be"),
    "tabs": "\tb\tslots=2\t\n \na \t slots = 1\n",
    "case": "b SLOTS=2\na Slots=1\n",
    "unterminated": SAVED.rstrip(),
}


@pytest.mark.parametrize("form", HOSTFILES)
def test_hostfile_dialects_and_saved_forms_give_one_plan(dlrun, form):
    dlrun.write("hosts", HOSTFILES[form])
    document = plan(dlrun, "--hostfile hosts")
    assert (document["source"], shape(document)) == ("hostfile", "b:2 a:1")


def test_a_hostfile_may_be_a_pipe(machine):
    done = machine.run("bash", "-c", "dlrun --via local --hostfile <(echo b:2; echo a:1) printenv DLRUN_HOST")
    assert done.lines == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-H b:2,a -H c", "b:2 a:1 c:1"),
        ("-H n[08-10]:2", "n08:2 n09:2 n10:2"),
        ("-H a:4,b:4,c:4 -N2", "a:4 b:4"),
        ("-H a:4,b:4,c:4 -n6", "a:4 b:2"),
        ("-H a:4,b:4,c:4 -np 6 -N3", "a:2 b:2 c:2"),
        ("-H a,b,c -g2", "a:2 b:2 c:2"),
        ("-H a,b,c -g2 -n4", "a:2 b:2"),
        ("-H a,b --nproc_per_node=3", "a:3 b:3"),
        ("-H a,b -n5", "a:3 b:2"),
        ("-H n[1-4] --include n3,n1", "n1:1 n3:1"),
        ("-H n[1-4] --exclude n[1-2] -N1", "n3:1"),
        ("-H a:4,b:4 --include a:0,2@b", "a:2 b:4"),
        ("-H a:4,b:4 --exclude b:1-3", "a:4 b:1"),
        ("-H a:4,b:4 --exclude=", "a:4 b:4"),
        ("--simulate -g2 -n5", "sim0:2 sim1:2 sim2:1"),
    ],
)
def test_hosts_filters_and_counts(dlrun, flags, expected):
    assert shape(plan(dlrun, flags)) == expected


@pytest.mark.parametrize(
    ("flags", "mask", "gpus"),
    [
        ("", "4,5,6,7", "4567"),
        ("-N1 -g2", "4,5,6,7", "45"),
        ("-n3", "4,5,6,7", "456"),
        ("--nproc-per-node 3", "4,5", "454"),
        ("-H a:2", "4,5,6,7", "45"),
        ("-H a:8", "4,5", "45"),
        ("-H a --include a:1,3", "4,5,6,7", "57"),
        ("-H a --exclude a:0", "4,5,6,7", "567"),
        ("-x CUDA_VISIBLE_DEVICES=2,1", "4,5,6,7", "21"),
        ("", "", [None]),
        ("", "-1", [None]),
        ("--nproc-per-node 2", "", [None, None]),
    ],
)
def test_a_mask_is_the_grant(dlrun, flags, mask, gpus):
    env = {"CUDA_VISIBLE_DEVICES": mask}
    assert [rank["gpu"] for rank in plan(dlrun, f"--via local {flags}", env)["ranks"]] == list(gpus)
    script = "echo $RANK ${DLRUN_GPU-None} $(echo $CUDA_VISIBLE_DEVICES | cut -d, -f$((DLRUN_DEVICE + 1)))"
    done = dlrun.run("--via", "local", *flags.split(), "sh", "-c", script, env=env)
    assert done.lines == [f"{rank} {gpu} {gpu or mask}".strip() for rank, gpu in enumerate(gpus)]


@pytest.mark.parametrize(
    ("source", "variable", "value"),
    [
        ("pbs", "PBS_NODEFILE", "per-slot"),
        ("lsf", "LSB_MCPU_HOSTS", "b 2 a 1 "),
        ("lsf", "LSB_HOSTS", "b b a"),
        ("lsf", "LSB_DJOB_HOSTFILE", "per-slot"),
        ("sge", "PE_HOSTFILE", "counted"),
    ],
)
def test_a_schedulers_hosts_are_used_unless_the_user_names_others(dlrun, source, variable, value):
    dlrun.write("per-slot", "b\nb\na\n")
    dlrun.write("counted", "b 2 all.q@b UNDEFINED\na 1 all.q@a UNDEFINED\n")
    env = NO_GPUS | {variable: value}
    document = plan(dlrun, "", env)
    assert (document["source"], shape(document)) == (source, "b:2 a:1")
    assert shape(plan(dlrun, "-g4 --exclude b", env)) == "a:4"
    assert shape(plan(dlrun, "-H c", env)) == "c:1"
    assert shape(plan(dlrun, "--via local", env)) == f"{socket.gethostname()}:1"
