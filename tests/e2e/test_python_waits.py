"""The Python client's once, barrier and broadcast."""


def runs(scripts):
    return (scripts.directory / "runs").read_text().split()


COUNTED = """
        def counted(result):
            def run():
                with open("runs", "a") as log:
                    log.write(job.host + "\\n")
                return result
            return run
"""


def test_once_runs_once_and_all_get_the_same_value(python_world):
    python_world.check(f"""{COUNTED}
        for _ in range(2):
            assert job.once("a", counted({{1: (2, Path("p"))}})) == {{"1": [2, "p"]}}
        assert job.once("bytes", lambda: b"\\xff") == b"\\xff"
        assert job.once("none", lambda: None) is None
    """)
    assert len(runs(python_world)) == 1


def test_once_needs_no_other_rank(python_job):
    python_job.check("""
        if job.rank == 3:
            assert job.once("a", lambda: job.rank) == 3
            touch("done")
        await_file("done")
        assert job.once("a", lambda: job.rank) == 3
    """)


def test_once_per_node(python_job):
    python_job.check(f"""{COUNTED}
        assert job.once("a", counted(job.host), per_node=True) == job.host
    """)
    assert sorted(runs(python_job)) == ["sim0", "sim1"]


def test_the_runner_gets_its_exception_and_the_others_are_told(python_world):
    python_world.check("""
        if job.rank == 0:
            with raises(ZeroDivisionError):
                job.once("a", lambda: 1 / 0)
            with raises(dlrun.UsageError, "JSON", "set"):
                job.once("b", set)
            touch("failed")
        await_file("failed")
        with raises(dlrun.FailedError, "rank 0", "ZeroDivisionError: division by zero"):
            job.once("a", int)
        with raises(dlrun.FailedError, "JSON"):
            job.once("b", int)
    """)


def test_waiters_time_out_and_then_learn_that_the_runner_died(python_job):
    python_job.check(
        """
        def die():
            touch("running")
            for rank in [0, 1, 3]:
                await_file(f"waiting{rank}")
            os._exit(0)

        if job.rank == 2:
            job.once("a", die)
        await_file("running")
        with raises(dlrun.WaitTimeoutError, "rank 2"):
            job.once("a", int, timeout=0.05)
        when_waiting(lambda: touch(f"waiting{job.rank}"))
        with raises(dlrun.RankGoneError, "rank 2"):
            job.once("a", int)
        """,
        finishers=3,
    )


def test_a_once_within_itself_is_refused(python_world):
    python_world.check("""
        name = str(job.rank)
        assert job.once("outer", lambda: job.once("inner", lambda: 5)) == 5
        with raises(dlrun.UsageError, "itself"):
            job.once(name, lambda: job.once(name, int))
    """)


def test_a_key_is_remembered_until_it_changes(python_job, python_alone):
    def run(scripts, key, result, expected):
        scripts.check(f"{COUNTED}        assert job.once('a', counted({result}), key={key!r}) == {expected}")

    run(python_job, "first", 1, 1)
    run(python_job, "first", 2, 1)
    run(python_alone, "first", 3, 1)
    run(python_alone, "second", 4, 4)
    run(python_alone, "second", 5, 4)
    run(python_job, "second", 6, 4)
    run(python_job, "first", 7, 7)
    run(python_job, None, 8, 8)
    assert len(runs(python_job)) == 4


def test_a_failed_run_under_a_new_key_forgets_the_old_one(python_world):
    python_world.check('job.once("a", lambda: 1, key="old")')
    python_world.check("""
        with raises((ZeroDivisionError, dlrun.FailedError)):
            job.once("a", lambda: 1 / 0, key="new")
    """)
    python_world.check('assert job.once("a", lambda: 2, key="old") == 2')


def test_a_memo_that_was_cut_short_is_not_believed(python_world):
    python_world.check('job.once("a", lambda: 12345, key="k")')
    [memo] = python_world.out.glob(".dlrun/once/*")
    memo.write_bytes(memo.read_bytes()[:-1])
    python_world.check('assert job.once("a", lambda: 2, key="k") == 2')


def test_nobody_passes_a_barrier_early(python_world):
    python_world.check("""
        for turn in range(30):
            touch(f"{turn}-{job.rank}")
            job.barrier("again")
            assert all(os.path.exists(f"{turn}-{rank}") for rank in range(job.world_size))
    """)


def test_broadcast_carries_bytes_and_json(python_world):
    python_world.check("""
        last = job.world_size - 1
        assert job.broadcast("a", {"from": (job.rank, "é")}) == {"from": [0, "é"]}
        assert job.broadcast("a", bytearray([255, job.rank]), root=last) == bytes([255, last])
        assert job.broadcast("a", b"" if job.is_writer else object()) == b""
        assert job.broadcast("a") is None
        assert job.broadcast("a", float("inf")) == float("inf")
        largest = bytes(range(256)) * 65536
        assert job.broadcast("a", largest) == largest
        with raises(dlrun.UsageError, "16 MiB"):
            job.broadcast("a", largest + b"!", root=job.rank)
    """)


def test_the_root_is_the_writer_unless_named(python_job):
    python_job.check('assert job.broadcast("a", job.rank) == 2', "--writer", "2")


def test_ranks_that_disagree_about_the_root_are_told(python_job):
    python_job.check("""
        if job.rank < 2:
            with raises(dlrun.ConflictError, "rank 0", "rank 1", "root"):
                job.broadcast("a", root=job.rank)
        job.barrier("end")
    """)


def test_a_timeout_names_the_missing_ranks(python_job):
    python_job.check("""
        job.barrier("start")
        if job.rank == 0:
            with raises(dlrun.WaitTimeoutError, "late", r"ranks 1\\D+(2\\D+)?3"):
                job.barrier("late", timeout=0.05)
            with raises(TimeoutError, "news", r"ranks 1\\D+(2\\D+)?3"):
                job.broadcast("news", timeout=0)
            touch("timed out")
        await_file("timed out")
        job.barrier("late", timeout=float("inf"))
    """)


def test_a_wait_fails_when_a_rank_exits(python_job):
    python_job.check("""
        if job.rank == 2:
            for rank in [0, 1, 3]:
                await_file(f"waiting{rank}")
        else:
            when_waiting(lambda: touch(f"waiting{job.rank}"))
            with raises(dlrun.RankGoneError, "rank 2 "):
                job.barrier("never")
            with raises(dlrun.RankGoneError, "exited"):
                job.broadcast("later")
    """)


def test_bad_arguments_are_explained(python_world):
    python_world.check("""
        for call, words in [
            (lambda: job.barrier(""), "name of a barrier"),
            (lambda: job.barrier(5), "name of a barrier"),
            (lambda: job.barrier("a", timeout=-1), "timeout"),
            (lambda: job.barrier("a", timeout="soon"), "timeout"),
            (lambda: job.broadcast("a", root=job.world_size), "root must be from 0"),
            (lambda: job.once("a", 5), "function"),
            (lambda: job.once("a", int, key=""), "key"),
            (lambda: job.write_text("a", b""), "string"),
            (lambda: job.write_bytes("a", ""), "bytes"),
            (lambda: job.begin_checkpoint(-1), "step"),
            (lambda: job.begin_checkpoint(1.5), "step"),
            (lambda: job.begin_checkpoint(1, {"loss": None}), "loss"),
            (lambda: job.begin_checkpoint(1, {"a\\nb": 1}), "metric"),
            (lambda: job.begin_checkpoint(1, 0.5), "metrics"),
        ]:
            with raises(dlrun.UsageError, words):
                call()
    """)
