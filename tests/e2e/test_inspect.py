"""dlrun-out's commands for a directory that has no job: latest, ls, verify and gc."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.paths import ROOT

FIRST, DIVERGED, NEWEST = "step-00000100-3fa9c2d1", "step-00000300-77e0b514", "step-00000200-c41d09e8"
DEBRIS = "step-00000400-0badf00d"
MANIFEST = "dlrun-manifest.json"


@pytest.fixture
def checkpoints(tmp_path):
    """The checkpoints folder of `out`, a copy of the sample."""
    return shutil.copytree(ROOT / "tests/samples/output-v1", tmp_path / "out") / "checkpoints"


@pytest.fixture
def out(machine):
    return lambda *words, **options: machine.run("dlrun-out", *words, **options)


def names(folder):
    return {path.name for path in folder.glob("step-*")}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_a_bit(path):
    content = path.read_bytes()
    path.write_bytes(bytes([content[0] ^ 1]) + content[1:])


def edit_manifest(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | changes))


def test_latest_falls_back_loudly_until_nothing_is_left(out, checkpoints):
    found = out("latest", "out/")
    assert (found.stdout, found.stderr) == (f"out/checkpoints/{NEWEST}\n", "")

    flip_a_bit(checkpoints / NEWEST / "hex.txt")
    found = out("latest", "out")
    assert found.stdout == f"out/checkpoints/{FIRST}\n"
    assert found.stderr.startswith("dlrun-out: ")
    assert "'hex.txt' does not match its checksum" in found.stderr

    (checkpoints / FIRST / "rank1.txt").unlink()
    assert out("latest", "out").stdout == f"out/checkpoints/{DIVERGED}\n"

    (checkpoints / DIVERGED / MANIFEST).unlink()
    found = out("latest", "out", status=2)
    assert found.stdout == ""
    assert all(name in found.stderr for name in [FIRST, DIVERGED, NEWEST])


def test_latest_before_the_first_run(out, tmp_path):
    assert out("latest", "absent", status=1).stdout == ""
    assert not (tmp_path / "absent").exists()


def test_ls_lists_oldest_first(out, checkpoints):
    (checkpoints / DIVERGED / "rank0.txt").write_text("")
    listing = out("ls", "out", env={"TZ": "UTC0"})
    assert [line.split() for line in listing.stdout.splitlines()[1:]] == [
        [FIRST, "committed", "100", "23B", "2026-01-01T00:00:00", "loss=0.5"],
        [DIVERGED, "damaged", "300", "9B", "2026-01-01T00:10:00", "gradient=inf", "loss=nan"],
        [NEWEST, "committed", "200", "27B", "2026-01-01T00:20:00", "loss=0.25"],
        [DEBRIS, "incomplete", "400", "-", "-"],
    ]
    assert "'rank0.txt' has 0 bytes in place of 9" in listing.stderr

    first, diverged, _, debris = json.loads(out("ls", "--json", "out").stdout)["checkpoints"]
    assert (first["path"], first["size"], first["time"]) == (f"out/checkpoints/{FIRST}", 23, 1767225600)
    assert (diverged["state"], diverged["metrics"]["loss"]) == ("damaged", "nan")
    assert "rank0.txt" in diverged["problem"]
    assert (debris["state"], debris["step"], debris["size"]) == ("incomplete", 400, None)


def test_verify_names_each_damaged_file(out, checkpoints, tmp_path):
    assert out("verify", "out").stdout.count(": ok") == 3
    copy = shutil.copytree(checkpoints / NEWEST, tmp_path / "best")
    assert "checksums" in out("verify", "best").stdout

    for folder, argument in [(copy, "best"), (checkpoints / NEWEST, "out")]:
        flip_a_bit(folder / "optimiser/state/rank0.txt")
        (folder / "empty").unlink()
        complaint = out("verify", argument, status=1).stderr
        assert "'optimiser/state/rank0.txt' does not match its checksum" in complaint
        assert "'empty' is missing" in complaint
    (copy / MANIFEST).unlink()
    assert MANIFEST in out("verify", "best", status=1).stderr


def test_only_gc_changes_anything(out, checkpoints, machine, tmp_path):
    machine.write("out/.dlrun/staging/0123/model.pt", "half")
    before = snapshot(tmp_path)
    for command in ["latest", "ls", "verify"]:
        out(command, "out")
    assert out("gc", "out", "--keep-last=1", "--dry-run").stdout.count("would remove") == 3
    assert snapshot(tmp_path) == before

    assert f"removed out/checkpoints/{DEBRIS} (incomplete)" in out("gc", "out").stdout
    assert names(checkpoints) == {FIRST, DIVERGED, NEWEST}
    assert (checkpoints / "notes.txt").exists()
    for folder in ["staging", "open", "claims"]:
        assert not list((tmp_path / "out/.dlrun" / folder).iterdir())
    assert out("gc", "out").stdout == ""


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        (["--keep-last", "1"], {DIVERGED, NEWEST}),  # The suspect stays while its step is ahead.
        (["--keep-last", "2"], {FIRST, DIVERGED, NEWEST}),
        (["--keep-best", "1:loss:max"], {FIRST, DIVERGED, NEWEST}),
        (["--keep-best", "1:loss:min", "--keep-last", "1"], {DIVERGED, NEWEST}),
    ],
)
def test_gc_prunes_when_asked(out, checkpoints, rules, kept):
    out("gc", "out", *rules)
    assert names(checkpoints) == kept


def test_gc_neither_counts_nor_removes_a_damaged_checkpoint(out, checkpoints):
    flip_a_bit(checkpoints / NEWEST / "hex.txt")
    assert NEWEST in out("gc", "out", "--keep-last", "1").stderr
    assert names(checkpoints) == {FIRST, DIVERGED, NEWEST}


@pytest.mark.parametrize(
    ("changes", "metric", "complaint"),
    [
        ({"version": 2}, "loss", "later release"),
        ({"part": {"node_rank": 0, "count": 2}}, "loss", "one of 2 parts"),
        ({}, "los", "the metric 'los'"),
    ],
)
def test_gc_does_not_prune_on_a_guess(out, checkpoints, changes, metric, complaint):
    edit_manifest(checkpoints / FIRST, **changes)
    assert complaint in out("gc", "out", "--keep-last=1", f"--keep-best=1:{metric}:min", status=125).stderr
    assert names(checkpoints) >= {FIRST, DIVERGED, NEWEST}


def test_a_later_release_stops_a_resume(out, checkpoints):
    edit_manifest(checkpoints / FIRST, version=2)
    assert "upgrade dlrun" in out("latest", "out", status=125).stderr
    assert "too-new" in out("ls", "out").stdout


def test_gc_refuses_a_directory_in_use(out, machine, tmp_path):
    script = 'echo x > "$DLRUN_CHECKPOINT_DIR/$1"; echo "$DLRUN_CHECKPOINT_DIR"; read -r _'
    environment = {"DLRUN_OUTPUT_DIR": tmp_path / "out"}
    saver = machine.start("dlrun-out", "checkpoint", "5", "--", "sh", "-c", script, "sh", b"caf\xe9", env=environment)
    [folder] = saver.wait_for(r"^(/.*)\n")
    assert "in use by job" in out("gc", "out", status=125).stderr
    saver.write("\n")
    saver.wait()
    assert out("latest", tmp_path / "out").stdout == f"{folder}\n"
    (Path(folder) / os.fsdecode(b"caf\xe9")).unlink()
    assert r"'caf\xe9' is missing" in out("verify", folder, status=1).stderr


def test_gc_creates_nothing_in_another_folder(out, machine, tmp_path):
    machine.write("home/checkpoints/epoch1.pt", "")
    before = snapshot(tmp_path)
    assert "not an output directory" in out("gc", "home", status=125).stderr
    assert "No such file" in out("gc", "absent", status=125).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "words",
    [
        "latest",
        "latest out other",
        "ls out --json=1",
        "verify absent",
        "gc out --keep-last",
        "gc out --keep-last 0",
        "gc out --keep-last 1 --keep-last 2",
        "gc out --keep-best loss",
        "gc out --keep-best 1:loss:min --keep-best 2:loss:min",
        "gc out --dryrun",
        "ls out --keep-last 1",
    ],
)
def test_bad_usage(out, checkpoints, words):
    refusal = out(*words.split(), status=125)
    assert refusal.stderr.startswith("dlrun-out: ")
    assert "\ndlrun-out: hint: " in refusal.stderr
    assert len(names(checkpoints)) == 4
