"""The Python client's publish, write_text and remove, in a job and in a world of one."""

import os
import shutil

import pytest

from support.scripts import PACKAGE_PATH


def test_only_the_writer_writes(python_job):
    python_job.check('job.write_text("a/who.txt", f"rank {job.rank} é")', "--writer", "3")
    assert (python_job.out / "a/who.txt").read_text() == "rank 3 é"


def test_nothing_is_left_but_what_was_asked_for(python_world):
    python_world.check("""
        job.write_bytes(out / "absolute", b"\\0\\xff")
        job.write_text(Path("./a//b"), "text")
        job.write_text(os.fsdecode(b"\\xff"), "not UTF-8")
    """)
    assert {path.name for path in python_world.out.iterdir()} == {".dlrun", "absolute", "a", "\udcff"}
    assert (python_world.out / "absolute").read_bytes() == b"\0\xff"
    assert (python_world.out / "a/b").read_text() == "text"
    assert not python_world.leftovers()


def test_a_file_changes_only_when_its_block_ends_well(python_world):
    python_world.check("""
        name = f"{job.rank}.pt"
        with job.publish(name) as path:
            assert path.name == name and not path.exists()
            path.write_text("old")
            assert not (out / name).exists()
        with raises(KeyError, "mine"), job.publish(name) as path:
            path.write_text("broken")
            raise KeyError("mine")
        assert not path.exists()
        with raises(dlrun.FileSystemError, name), job.publish(name):
            pass
        with job.publish(name) as path:
            path.write_text("new")
            assert (out / name).read_text() == "old"
        assert (out / name).read_text() == "new"
    """)
    assert not python_world.leftovers()


@pytest.mark.parametrize("inner", ["", "inside"], ids=["file", "directory"])
def test_a_reader_sees_the_old_or_the_new(python_world, inner):
    python_world.check(f"""
        name, inner, seen, done = f"model{{job.rank}}", {inner!r}, set(), threading.Event()

        def publish(letter):
            with job.publish(name) as path:
                if inner:
                    path.mkdir()
                (path / inner).write_bytes(letter * 200_000)

        def read():
            while not done.is_set():
                try:
                    seen.add(os.path.isdir(out / name) if inner else (out / name).read_bytes())
                except FileNotFoundError:
                    seen.add(None)

        publish(b"a")
        reader = threading.Thread(target=read)
        reader.start()
        for letter in [b"b", b"a"] * 10:
            publish(letter)
        done.set()
        reader.join()
        assert seen and seen <= {{True, b"a" * 200_000, b"b" * 200_000}}
    """)


@pytest.mark.parametrize(("world", "can_exchange"), [("job", True), ("alone", True), ("alone", False)])
def test_a_directory_is_replaced_whole_but_not_by_a_file(request, world, can_exchange):
    scripts = request.getfixturevalue(f"python_{world}")
    scripts.check(f"""
        import dlrun._standalone.publication
        if not {can_exchange}:
            dlrun._standalone.publication.exchange = lambda *_: False
        name = str(job.rank)
        with job.publish(name) as path:
            path.touch()
        for content in ["first", "second"]:
            with job.publish(name) as path:
                path.mkdir()
                (path / content).touch()
            assert os.listdir(out / name) == [content]
        with raises(dlrun.FileSystemError, "directory"), job.publish(name) as path:
            path.touch()
        assert os.listdir(out / name) == ["second"]
    """)
    assert not scripts.leftovers()


def test_two_ranks_that_publish_one_name_are_both_named(python_job):
    python_job.check("""
        if job.rank == 1:
            with job.publish("x") as path:
                path.write_text("from 1")
                touch("held")
                await_file("refused")
        if job.rank == 2:
            await_file("held")
            with raises(dlrun.ConflictError, "rank 1", "rank 2", "x"), job.publish("./x"):
                pass
            touch("refused")
    """)
    assert (python_job.out / "x").read_text() == "from 1"


def test_a_rank_that_dies_while_publishing_changes_nothing(python_job):
    python_job.check(
        """
        if job.rank == 0:
            job.write_text("x", "old")
            with job.publish("x") as path:
                path.write_text("half")
                os._exit(0)
        with raises(dlrun.RankGoneError):
            job.barrier("after")
        assert (out / "x").read_text() == "old"
        """,
        finishers=3,
    )


def test_a_name_cannot_escape(python_world):
    victim = python_world.write("outside/victim", "safe")
    python_world.check("""
        outside = str(Path("outside/victim").resolve())
        own = [".dlrun/x", ".dlrun", "checkpoints", "checkpoints/step-00000001-0123abcd/x"]
        for name in ["../outside/victim", "a/../../outside/victim", outside, "", ".", out, "a\\0b", 7, *own]:
            with raises(dlrun.UsageError):
                job.write_text(name, "harm")
            with raises(dlrun.UsageError):
                job.remove(name)
            with raises(dlrun.UsageError), job.publish(name):
                pass
    """)
    assert victim.read_text() == "safe"


def test_a_link_cannot_lead_out(python_world):
    victim = python_world.write("outside/victim", "safe")
    (python_world.out / "real").mkdir(parents=True)
    for name, target in {
        "away": "../outside",
        "own": ".dlrun",
        "near": "real",
        "a": victim,
        "b": victim.parent,
    }.items():
        (python_world.out / name).symlink_to(target)
    python_world.check("""
        if job.is_writer:
            job.write_text("near/file", "fine")
            for name in ["away/victim", "away/new/file", "own/claims"]:
                with raises(dlrun.FileSystemError, "link"):
                    job.write_text(name, "harm")
                with raises(dlrun.FileSystemError, "link"):
                    job.remove(name)
            with raises(dlrun.FileSystemError, "link"), job.publish("late/victim") as path:
                path.write_text("harm")
                (out / "late").symlink_to("../outside")
            job.write_text("a", "in place of the link")
            job.remove("b")
    """)
    assert list(victim.parent.iterdir()) == [victim]
    assert victim.read_text() == "safe"
    assert (python_world.out / "real/file").read_text() == "fine"
    assert not (python_world.out / "a").is_symlink()
    assert not (python_world.out / "b").exists()


def test_every_rank_may_remove_the_same_thing(python_world):
    for number in range(100):
        python_world.write(f"out/tree/{number % 7}/{number}", "")
    python_world.write("out/kept", "")
    python_world.check("""
        job.barrier("together")
        for name in ["tree", "tree", "never/was"]:
            job.remove(name)
            assert not (out / name).exists()
    """)
    assert (python_world.out / "kept").exists()


def test_a_refusal_of_the_file_system_is_an_oserror(python_world):
    python_world.write("out/file", "")
    python_world.check("""
        with raises(dlrun.FileSystemError, "file"), job.publish(f"file/{job.rank}") as path:
            path.touch()
    """)


def test_the_directory_may_lie_in_a_folder_that_cannot_be_listed(python_alone):
    drop_box = python_alone.directory / "drop-box"
    drop_box.mkdir(0o300)
    as_plain_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    # Without those rights, root cannot read a build in another user's home.
    package = shutil.copytree(PACKAGE_PATH, python_alone.directory / "package")
    env = {"PYTHONPATH": package, "DLRUN_OUTPUT_DIR": drop_box / "out"}
    python_alone.run(*as_plain_user, "python", "-Bc", "import dlrun; dlrun.current().write_text('a', 'text')", env=env)
    drop_box.chmod(0o700)
    assert (drop_box / "out/a").read_text() == "text"


def test_a_job_without_an_output_directory_says_so_on_every_rank(python_job):
    python_job.check(
        """
        assert (job.output_dir, job.rank_dir, job.resume_from) == (None, None, None)
        for call in [
            lambda: job.write_text("a", ""),
            lambda: job.remove("a"),
            lambda: job.publish("a").__enter__(),
            lambda: job.begin_checkpoint(1),
            lambda: job.once("a", int, key="k"),
        ]:
            with raises(dlrun.UsageError, "--output-dir"):
                call()
        assert job.once("a", int) == 0
        job.barrier("works")
        """,
        output=False,
    )
