"""The Python client's checkpoints, in a job and in a world of one."""

import re
import textwrap

SAVE = """
        def write(directory, text="shard"):
            (directory / f"{job.rank}.pt").write_text(text)
"""


def steps(scripts):
    return [manifest["step"] for manifest in scripts.manifests()]


def assert_only_committed(scripts, expected):
    assert steps(scripts) == expected
    assert len(list(scripts.out.glob("checkpoints/*"))) == len(expected)
    assert not scripts.leftovers()


def test_a_commit_lists_every_ranks_files(python_world):
    python_world.check(f"""{SAVE}
        from decimal import Decimal
        assert job.resume_from is None
        metrics = {{"loss": Decimal("0.1") + job.rank, "text": "2", "a": float("nan"), "b": -float("inf")}}
        with job.checkpoint(100, metrics=metrics) as directory:
            assert job.broadcast("same", directory) == str(directory)
            write(directory)
            assert not (directory / "dlrun-manifest.json").exists()
        assert (directory / "dlrun-manifest.json").exists()
        assert job.resume_from is None
    """)
    [manifest] = python_world.manifests()
    assert re.fullmatch("step-00000100-[0-9a-f]{8}", manifest["directory"].name)
    assert manifest["files"] == [{"path": f"{rank}.pt", "size": 5} for rank in range(python_world.world_size)]
    assert manifest["metrics"] == {"loss": 0.1, "text": 2, "a": "nan", "b": "-inf"}
    assert manifest["world_size"] == python_world.world_size
    python_world.check(f"assert job.resume_from == Path({str(manifest['directory'])!r})")
    assert_only_committed(python_world, [100])


def test_one_ranks_exception_aborts_it_for_all(python_world):
    python_world.check(f"""{SAVE}
        with job.checkpoint(1) as directory:
            write(directory)
        last = job.world_size - 1
        told = raises(dlrun.FailedError, f"rank {{last}}", "KeyError: 'x'")
        expected = raises(KeyError) if job.rank == last else told
        with expected, job.checkpoint(2) as directory:
            write(directory)
            if job.rank == last:
                raise KeyError("x")
        with job.checkpoint(3) as directory:
            write(directory)
    """)
    assert_only_committed(python_world, [1, 3])


def test_a_list_of_files_too_long_for_a_message_is_refused_but_can_be_resumed_from(python_alone, python_job):
    save_many = """
        with job.checkpoint(step) as directory:
            if job.is_writer:
                deep = directory.joinpath(*["d" * 250] * 14)
                deep.mkdir(parents=True)
                (deep / "first").touch()
                for number in range(20_000):
                    os.link(deep / "first", deep / str(number))
    """
    # One flush after another would take a minute on a busy disk.
    python_alone.check(f"os.fsync = lambda descriptor: None\nstep = 1{textwrap.dedent(save_many)}")
    python_job.check(f"""
        assert job.resume_from.name.startswith("step-00000001")
        step = 2
        with raises(dlrun.Error, "step 2 was not committed", "it has 20001 files", "save fewer files"):
            exec({textwrap.dedent(save_many)!r})
    """)
    assert_only_committed(python_job, [1])


def test_the_same_step_twice_makes_two_and_the_later_wins(python_world):
    python_world.check(f"""{SAVE}
        for step, text in [(9, "first"), (5, "second"), (5, "third")]:
            with job.checkpoint(step) as directory:
                assert not (directory / f"{{job.rank}}.pt").exists()
                write(directory, text)
    """)
    assert_only_committed(python_world, [9, 5, 5])
    python_world.check('assert (job.resume_from / f"{job.rank}.pt").read_text() == "third"')


def test_ranks_that_disagree_about_the_step_are_told(python_job):
    python_job.check("""
        with raises(dlrun.ConflictError, "step 1", "step 2"), job.checkpoint(2 if job.rank == 3 else 1):
            job.barrier("all have begun")
        job.barrier("end")
    """)
    assert_only_committed(python_job, [])


def test_a_timeout_names_the_rank_that_has_not_voted(python_job):
    python_job.check("""
        save = job.begin_checkpoint(1)
        job.barrier("all have begun")
        if job.rank == 0:
            with raises(dlrun.WaitTimeoutError, r"ranks 1\\D+(2\\D+)?3"):
                save.commit(timeout=0.05)
        job.barrier("timed out")
        if job.rank != 0:
            with raises(dlrun.WaitTimeoutError):
                save.commit()
    """)
    assert steps(python_job) == []


def test_a_rank_that_exits_without_a_vote_is_named(python_job):
    python_job.check(
        """
        with raises(dlrun.RankGoneError, "rank 1 "), job.checkpoint(1):
            job.barrier("all have begun")
            if job.rank == 1:
                os._exit(0)
        """,
        finishers=3,
    )
    assert steps(python_job) == []


def test_beginning_waits_for_nobody(python_job):
    python_job.check("""
        if job.rank > 0:
            await_file(f"begun{job.rank - 1}")
        with job.checkpoint(1):
            touch(f"begun{job.rank}")
    """)
    assert steps(python_job) == [1]


def test_several_may_be_open_and_end_in_any_thread(python_world):
    python_world.check(f"""{SAVE}
        first, second = job.begin_checkpoint(1, {{"a": 1, "b": 1}}), job.begin_checkpoint(2)
        write(first.directory), write(second.directory)
        job.barrier("other calls go on")
        second.commit()
        with raises(dlrun.UsageError, "b"):
            first.commit({{"b": "no number"}})
        thread = threading.Thread(target=first.commit, args=[{{"b": 2}}])
        thread.start()
        thread.join()
        first.abort("too late")
        with raises(dlrun.UsageError, "already"):
            first.commit()
    """)
    assert_only_committed(python_world, [1, 2])
    assert python_world.manifests()[0]["metrics"] == {"a": 1, "b": 2}


def test_commit_after_outlives_the_script(python_world):
    python_world.check(f"""{SAVE}
        from concurrent.futures import Future
        save, written = job.begin_checkpoint(1), Future()

        def write_late():
            threading.main_thread().join()
            write(save.directory)
            written.set_result(None)

        threading.Thread(target=write_late, daemon=True).start()
        assert not save.commit_after(written, {{"loss": 0.5}}).done()
    """)
    [manifest] = python_world.manifests()
    assert len(manifest["files"]) == python_world.world_size
    assert manifest["metrics"] == {"loss": 0.5}


def test_commit_after_a_failed_write_aborts_loudly(python_world):
    done = python_world.check("""
        from concurrent.futures import ThreadPoolExecutor
        save = job.begin_checkpoint(1)
        job.barrier("all have begun")
        outcome = save.commit_after(ThreadPoolExecutor().submit(lambda: 1 / job.rank))
        with raises(dlrun.FailedError if job.rank else ZeroDivisionError, "division by zero"):
            outcome.result()
    """)
    assert done.stderr.count("step 1 was not committed: ZeroDivisionError") == 1
    assert_only_committed(python_world, [])


def test_a_crashed_script_does_not_wait_for_ever_to_commit(python_job):
    script = python_job.start_script("""
        from concurrent.futures import Future
        if job.rank == 1:
            job.begin_checkpoint(1).commit_after(Future())
            raise KeyError("a bug")
        job.barrier("never")
    """)
    assert "not waiting any longer for the checkpoint of step 1" in script.wait(1).stderr


def test_a_forgotten_checkpoint_is_discarded_loudly(python_world):
    done = python_world.check("""
        import atexit
        dropped, kept, late = [job.begin_checkpoint(step) for step in [1, 2, 3]]
        job.barrier("all have begun")
        del dropped
        atexit.register(late.commit)
    """)
    for step in [1, 2]:
        assert done.stderr.count(f"step {step} was begun and never committed") == python_world.world_size
    assert_only_committed(python_world, [3])
