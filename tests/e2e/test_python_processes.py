"""The Python client with threads, signals and child processes."""

import signal

import pytest

from support import wait_until


def test_threads_may_call_at_the_same_time(python_world):
    python_world.check("""
        import socket
        from concurrent.futures import ThreadPoolExecutor
        socket.setdefaulttimeout(1e-6)
        saves = [job.begin_checkpoint(number) for number in range(8)]

        def work(number):
            for turn in range(5):
                assert job.broadcast(f"b{number}", [number, turn]) == [number, turn]
                job.barrier(f"b{number}")
                with job.publish(f"{job.rank}/{number}") as path:
                    path.write_text(str(turn))
                job.heartbeat()
            saves[number].commit()
            return tuple(job.once("shared", lambda: [job.rank, number]))

        [result] = set(ThreadPoolExecutor(8).map(work, range(8)))
        assert job.broadcast("result", result) == list(result)
    """)
    assert [manifest["step"] for manifest in python_world.manifests()] == list(range(8))


def test_a_waiting_thread_blocks_no_other(python_world):
    python_world.check("""
        running, may_end, name = threading.Event(), threading.Event(), str(job.rank)
        thread = threading.Thread(target=job.once, args=[name, lambda: (running.set(), may_end.wait())])
        thread.start()
        running.wait()
        with raises(dlrun.WaitTimeoutError, f"rank {job.rank}"):
            job.once(name, int, timeout=0.01)
        job.barrier("meanwhile")
        may_end.set()
        assert job.once(name, int) == [None, True]
    """)


@pytest.mark.parametrize("call", ['job.barrier("a")', 'job.broadcast("a")'])
def test_an_interrupted_wait_is_withdrawn(python_job, call):
    python_job.check(f"""
        if job.rank == 0:
            with raises(KeyboardInterrupt):
                when_waiting(lambda: signal_main(signal.SIGINT))
                {call}
        job.barrier("interrupted")
        if job.rank == 1:
            with raises(dlrun.WaitTimeoutError, r"ranks 0\\b"):
                {call[:-1]}, timeout=0.05)
        job.barrier("timed out")
        {call}
    """)


def test_ctrl_c_aborts_what_is_open(python_world):
    script = python_world.start_script("""
        with job.checkpoint(1) as directory, job.publish(f"{job.rank}") as path:
            path.touch()
            job.barrier("all have begun")
            print("ready")
            job.once(str(job.rank), threading.Event().wait)
    """)
    script.wait_for("^ready$", count=python_world.world_size)
    script.send_signal(signal.SIGINT)
    script.wait(-signal.SIGINT)
    assert "KeyboardInterrupt" in script.stderr
    assert not python_world.manifests()
    assert not (python_world.out / "0").exists()


def test_a_signal_handler_may_call_during_a_wait(python_job):
    python_job.check("""
        def save(*_):
            with job.checkpoint(1):
                pass

        signal.signal(signal.SIGUSR1, save)
        when_waiting(lambda: signal_main(signal.SIGUSR1)) if job.rank == 0 else save()
        job.barrier("saved")
    """)
    assert len(python_job.manifests()) == 1


def test_a_stopping_job_can_still_save(python_job):
    script = python_job.start_script("""
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) == signal.SIG_DFL
        assert not job.stop_requested
        print("ready")
        until(lambda: job.stop_requested)
        with job.checkpoint(7):
            pass
    """)
    script.wait_for("^ready$", count=4)
    script.send_signal(signal.SIGTERM)
    script.wait(-signal.SIGTERM)
    assert [manifest["step"] for manifest in python_job.manifests()] == [7]


CHILD = """
        def in_child(rank):
            job = dlrun.current()
            assert job.rank == rank and not job.stop_requested
            for call in [lambda: job.barrier("a"), lambda: job.broadcast("a"), lambda: job.begin_checkpoint(9)]:
                with raises(dlrun.UsageError, "child process"):
                    call()
            with job.publish(f"child{rank}") as path:
                path.write_text(str(job.once("in child", lambda: 5)))
"""


def test_a_forked_child_never_votes(python_world):
    python_world.check(f"""{CHILD}
        def meddle():
            in_child(job.rank)
            with raises(dlrun.UsageError, "child process"):
                save.commit()
            save.abort("from a child")

        job.barrier("leaves a connection to inherit")
        save = job.begin_checkpoint(1)
        fork(meddle)
        assert (out / f"child{{job.rank}}").read_text() == "5"
        save.commit()
    """)
    assert len(python_world.manifests()) == 1


@pytest.mark.parametrize(("leave", "status"), [("sys.exit(3)", 3), ("pass", 4)])
def test_a_child_that_leaves_its_parents_blocks_ends_nothing(python_world, leave, status):
    done = python_world.check(f"""
        scratch = job.scratch
        try:
            with job.checkpoint(1) as directory, job.publish(str(job.rank)) as path:
                path.write_text("whole")
                if child := os.fork():
                    assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == {status}
                    assert path.exists() and scratch.exists() and not (directory / "dlrun-manifest.json").exists()
                else:
                    {leave}
        except dlrun.UsageError:
            sys.exit(4)
    """)
    assert "never committed" not in done.stderr
    assert len(python_world.manifests()) == 1
    assert (python_world.out / "0").read_text() == "whole"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_that_imports_dlrun_first_is_no_rank(python_world, method):
    python_world.write(
        "child.py",
        """\
import multiprocessing, sys

def try_barrier():
    import dlrun
    try:
        dlrun.current().barrier("a", timeout=0)
    except dlrun.UsageError:
        sys.exit(5)

if __name__ == "__main__":
    child = multiprocessing.get_context(sys.argv[1]).Process(target=try_barrier)
    child.start()
    child.join()
    sys.exit(child.exitcode)
""",
    )
    python_world.check(f"""
        import subprocess
        assert subprocess.run([sys.executable, "child.py", {method!r}]).returncode == 5
    """)


def test_a_child_does_not_keep_its_dead_parents_claim(python_alone):
    script = python_alone.start_script("""
        save = job.begin_checkpoint(1)
        if os.fork():
            os.kill(os.getpid(), signal.SIGKILL)
        print("forked")
        await_file("over")
    """)
    script.wait_for("^forked$")
    wait_until(lambda: script.status is not None)
    python_alone.check("job.begin_checkpoint(2).commit()")
    python_alone.write("over", "")
    script.wait(-signal.SIGKILL)


def test_a_data_loaders_workers_never_vote(dlrun, torch_env):
    dlrun.write(
        "load.py",
        """\
import dlrun
from torch.utils.data import DataLoader

class Items:
    job = dlrun.current()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        try:
            self.job.barrier("loaded", timeout=0)
        except dlrun.UsageError:
            return index + self.job.once("offset", lambda: 10)

job = dlrun.current()
with job.checkpoint(1) as directory:
    print([int(item) for item in DataLoader(Items(), num_workers=2)], list(directory.iterdir()))
    job.barrier("loaded")
""",
    )
    env = torch_env | {"PYTHONDONTWRITEBYTECODE": 1}
    done = dlrun.run("--simulate", "-N2", "--output-dir", "out", "load.py", env=env, timeout=400)
    assert done.lines == ["[10, 11, 12, 13] []"] * 2
    assert len(list(dlrun.directory.glob("out/checkpoints/*/dlrun-manifest.json"))) == 1
