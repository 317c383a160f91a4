"""--keep-last and --keep-best."""

import pytest

from support.output import folder, save, steps


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("flags", "saves", "kept"),
    [
        ("", "1 2 3", [1, 2, 3]),
        ("--keep-last 2", "1 2 3 4", [3, 4]),
        ("--keep-last 2", "50 60 7 8", [7, 8]),
        ("--keep-best 2:loss:min", "1:.5 2:.1 3:.9 4:.2 5:.8", [2, 4, 5]),
        ("--keep-best 1:loss:max", "1:.5 2:.1 3:.9 4:.2 5:.8", [3, 5]),
        ("--keep-best 1:loss:min --keep-last 2", "1:-3 2:1 3:2 4:3", [1, 3, 4]),
        ("--keep-best 1:loss:min", "1:1 2:1 3:2", [2, 3]),
    ],
    ids=["all", "last", "by-age-not-step", "min", "max", "both", "tie"],
)
def test_what_is_kept(dlrun, out, flags, saves, kept):
    assert save(dlrun, *saves.split(), flags=flags.split()).stderr == ""
    assert steps(out) == kept
    assert not list(out.glob(".dlrun/open/*"))


@pytest.mark.parametrize(("direction", "worst"), [("min", "inf"), ("max", "-inf")])
def test_nan_is_never_among_the_best(dlrun, out, direction, worst):
    save(dlrun, "1:nan", f"2:{worst}", "3:nan", "4:nan", flags=[f"--keep-best=2:loss:{direction}"])
    assert steps(out) == [2, 4]


@pytest.mark.parametrize(("more", "kept"), [([], [1, 2, 4]), (["--keep-last=1"], [2, 4])])
def test_a_missing_metric_is_told_once(dlrun, out, more, kept):
    done = save(dlrun, 1, "2:1", "3:2", 4, flags=["--keep-best=1:loss:min", *more])
    assert done.stderr.count("no metric 'loss'") == 1
    assert steps(out) == kept


@pytest.mark.parametrize("use", ["open(path)", "libc.mmap(None, 1, 1, 2, file := os.open(path, 0), 0), os.close(file)"])
def test_the_resumed_checkpoint_stays_while_a_worker_uses_it(python_job, dlrun, out, use):
    script = f"""
        import ctypes
        libc = ctypes.CDLL(None)
        def save(step):
            with job.checkpoint(step) as directory:
                (directory / f"shard{{job.rank}}").write_text(directory.name)
        path = job.resume_from / "shard0"
        if job.rank == 3:
            used = {use}
        save(2), save(3)
        assert path.exists()
        job.barrier("looked")
        if job.rank == 3 and {use == "open(path)"}:
            used.close()
        save(4)
    """
    save(dlrun, 1)
    python_job.check(script, "--keep-last=1")
    assert steps(out) == ([4] if use == "open(path)" else [1, 4])
    save(dlrun, 5, flags=["--keep-last=1"])
    assert steps(out) == [5]


def test_the_ranking_is_rebuilt_from_the_manifests(dlrun, out):
    save(dlrun, "1:nan", "2:0.30000000000000004", "3:0.3", "4:0.30000000000000004", "5:9")
    save(dlrun, flags=["--keep-best=1:loss:min"])
    assert steps(out) == [1, 2, 3, 4, 5], "nothing goes before a new commit"
    save(dlrun, "6:5", "7:6", flags=["--keep-best=1:loss:min"])
    assert steps(out) == [3, 7]


def test_a_damaged_checkpoint_is_neither_counted_nor_removed(dlrun, out):
    save(dlrun, 1, 2, 3)
    (folder(out, 3) / "shard0").unlink()
    save(dlrun, 4, flags=["--keep-last=3"])
    assert steps(out) == [1, 2, 3, 4]


def test_nothing_goes_while_no_checkpoint_has_the_metric(dlrun, out):
    save(dlrun, "1:1", "2:2", "3:3", flags=["--keep-best=1:mistyped:min", "--keep-last=1"])
    assert steps(out) == [1, 2, 3]


@pytest.mark.parametrize(
    ("rule", "damaged", "kept"), [("--keep-best=1:loss:min", 1, [1, 2, 5]), ("--keep-last=3", 3, [2, 3, 4, 5])]
)
def test_a_damaged_older_checkpoint_holds_no_place(dlrun, out, rule, damaged, kept):
    save(dlrun, "1:1", "2:2", "3:3", "4:4")
    (folder(out, damaged) / "shard0").write_text("")
    done = save(dlrun, "5:9", flags=[rule])
    assert done.stderr.count(f"{folder(out, damaged).name} is damaged") == 1
    assert steps(out) == kept


@pytest.mark.parametrize(("grows", "kept"), [(False, [2, 3]), (True, [1, 2, 3])])
def test_a_checkpoint_with_an_open_file_pushes_none_out(python_job, out, grows, kept):
    script = f"""
        for step in range(4):
            with job.checkpoint(step) as directory:
                (directory / f"shard{{job.rank}}").write_text("x")
                reader = open(directory / f"shard{{job.rank}}")
                log = open(directory / "log", "w") if (step, job.rank) == (2, 3) else None
            reader.close()
            if log:
                assert len(list(out.glob("checkpoints/*/dlrun-manifest.json"))) == 3
                log.write("late" * {grows})
                log.close()
    """
    done = python_job.check(script, "--keep-last=2")
    assert done.stderr.count("open for writing") == 1
    assert "on sim1 has voted with 'log' still open" in done.stderr
    assert ("is damaged" in done.stderr) == grows
    assert steps(out) == kept


def test_pruning_follows_no_link(dlrun, out):
    save(dlrun, 1, 2, 3)
    data = dlrun.write("data/precious", "x")
    (folder(out, 1) / "data").symlink_to(data.parent)
    link, moved = folder(out, 2), dlrun.directory / "archive"
    link.symlink_to(link.rename(moved))
    save(dlrun, 4, flags=["--keep-last=1"])
    assert steps(out) == [4]
    assert data.exists()
    assert sorted(path.name for path in moved.iterdir()) == ["dlrun-manifest.json", "shard0", "shard1"]


def test_a_checkpoint_stays_while_a_kept_one_has_a_link_into_it(dlrun, machine, out):
    save(dlrun, 1, 2, 3, 4)
    (folder(out, 2) / "frozen").symlink_to(folder(out, 1) / "shard0")
    (folder(out, 4) / "frozen").symlink_to(f"../{folder(out, 2).name}/frozen")
    assert "a later checkpoint has a link into it" in machine.run("dlrun-out", "gc", "out", "--keep-last=1").stderr
    assert steps(out) == [1, 2, 4]
    save(dlrun, 5, flags=["--keep-last=2"])
    assert (folder(out, 4) / "frozen").exists()
    save(dlrun, 6, flags=["--keep-last=2"])
    assert steps(out) == [5, 6]


@pytest.mark.parametrize(
    "flag", ["--keep-last=0", "--keep-best=0:loss:min", "--keep-best=2:loss", "--keep-best=2::min"]
)
def test_a_bad_rule_is_refused(dlrun, out, flag):
    assert flag.split("=")[0] in save(dlrun, 1, flags=[flag], status=125).stderr
    assert not out.exists()
