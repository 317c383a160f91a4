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
        ("--keep-best 2:loss:min", "1:nan 2:inf 3:nan 4:nan", [2, 4]),
        ("--keep-best 2:loss:max", "1:nan 2:-inf 3:nan 4:nan", [2, 4]),
    ],
    ids=["all", "last", "by-age-not-step", "min", "max", "both", "tie", "nan-min", "nan-max"],
)
def test_what_is_kept(dlrun, out, flags, saves, kept):
    assert save(dlrun, *saves.split(), flags=flags.split()).stderr == ""
    assert steps(out) == kept
    assert not list(out.glob(".dlrun/open/*"))


@pytest.mark.parametrize(("more", "kept"), [([], [1, 2, 4]), (["--keep-last=1"], [2, 4])])
def test_a_missing_metric_is_told_once(dlrun, out, more, kept):
    done = save(dlrun, 1, "2:1", "3:2", 4, flags=["--keep-best=1:loss:min", *more])
    assert done.stderr.count("no metric 'loss'") == 1
    assert steps(out) == kept


def test_the_resumed_checkpoint_stays_for_that_run(dlrun, out):
    save(dlrun, 1)
    save(dlrun, 2, 3, 4, flags=["--keep-last=1"])
    assert steps(out) == [1, 4]
    save(dlrun, 5, flags=["--keep-last=1"])
    assert steps(out) == [4, 5]


def test_the_ranking_is_rebuilt_from_the_manifests(dlrun, out):
    save(dlrun, "1:nan", "2:0.30000000000000004", "3:0.3", "4:0.30000000000000004", "5:9")
    save(dlrun, flags=["--keep-best=1:loss:min"])
    assert steps(out) == [1, 2, 3, 4, 5], "nothing goes before a new commit"
    save(dlrun, "6:5", "7:6", flags=["--keep-best=1:loss:min"])
    assert steps(out) == [3, 5, 7]


def test_a_damaged_checkpoint_is_neither_counted_nor_removed(dlrun, out):
    save(dlrun, 1, 2, 3)
    (folder(out, 3) / "shard0").unlink()
    save(dlrun, 4, flags=["--keep-last=3"])
    assert steps(out) == [1, 2, 3, 4]


def test_pruning_follows_no_link(dlrun, out):
    save(dlrun, 1, 2, 3)
    data = dlrun.write("data/precious", "x")
    (folder(out, 1) / "data").symlink_to(data.parent)
    link, moved = folder(out, 2), dlrun.directory / "archive"
    link.symlink_to(link.rename(moved))
    save(dlrun, 4, flags=["--keep-last=1"])
    assert steps(out) == [3, 4]
    assert data.exists()
    assert sorted(path.name for path in moved.iterdir()) == ["dlrun-manifest.json", "shard0", "shard1"]


@pytest.mark.parametrize(
    "flag", ["--keep-last=0", "--keep-best=0:loss:min", "--keep-best=2:loss", "--keep-best=2::min"]
)
def test_a_bad_rule_is_refused(dlrun, out, flag):
    assert flag.split("=")[0] in save(dlrun, 1, flags=[flag], status=125).stderr
    assert not out.exists()
