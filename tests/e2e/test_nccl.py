"""<dlrun/nccl.h> over doubles of CUDA and NCCL."""

import signal

import pytest

from support import EXAMPLES, wait_until
from support.layouts import DEEP, SIMULATED
from support.nccl import CUPY_PATH, inits, outcomes, program

ALL_OK = [f"ok on device {device}" for device in [0, 1, 0, 1]]


@pytest.fixture
def worker():
    return program("worker_doubled")


def on_ranks(ranks, assignments, *argv):
    """A command in which only those ranks have the variables."""
    return ["sh", "-c", f'case $RANK in {ranks}) export {assignments};; esac; exec "$@"', "sh", *argv]


def assert_all_refused(done, message):
    assert outcomes(done) == [message] * 4
    assert not inits(done)


def test_each_call_gives_every_rank_one_fresh_id_and_its_own_device(dlrun, worker):
    done = SIMULATED.run(dlrun, worker, 3)
    assert outcomes(done) == [outcome for outcome in ALL_OK for _ in range(3)]
    calls = inits(done)
    assert [(call["function"], call["ranks"], call["rank"], call["device"]) for call in calls[::3]] == [
        ("ncclCommInitRank", 4, rank, rank % 2) for rank in range(4)
    ]
    ids = [one for call in calls for one in call["ids"]]
    assert ids == ids[:3] * 4
    assert len(set(ids)) == 3


def test_a_world_of_one(machine, worker):
    done = machine.run(worker, 2)
    assert outcomes(done) == ["ok on device 0"] * 2
    assert [(call["ranks"], call["rank"]) for call in inits(done)] == [(1, 0)] * 2


def test_named_calls_may_overlap_in_any_order(dlrun, worker):
    done = SIMULATED.run(dlrun, worker, "threads")
    assert outcomes(done) == [outcome for outcome in ALL_OK for _ in range(2)]
    pairs = {(call["max_ctas"], call["ids"][0]) for call in inits(done)}
    assert len(pairs) == len({one for _, one in pairs}) == len({name for name, _ in pairs}) == 2


def test_overlapping_calls_with_one_name_are_refused(machine, worker):
    job = machine.start(worker, "same-name", env={"DOUBLE_STALL": "go"})
    job.wait_for("^0 conflict: another thread is making 'NCCL communicator a' already$")
    machine.write("go", "")
    assert outcomes(job.wait())[1:] == ["ok on device 0"]


@pytest.mark.parametrize("mode", ["config", "non-blocking"])
def test_a_config_reaches_nccl_and_the_communicator_is_ready(dlrun, worker, mode):
    done = SIMULATED.run(dlrun, worker, mode)
    assert outcomes(done) == ALL_OK
    assert [(call["function"], call["max_ctas"]) for call in inits(done)] == [("ncclCommInitRankConfig", 7)] * 4


@pytest.mark.parametrize(
    ("env", "makers"),
    [
        ({"DLRUN_NCCL_RANKS_PER_ROOT": 3}, [0, 3, 5]),
        ({"DLRUN_NCCL_RANKS_PER_ROOT": 1}, list(range(7))),
        ({"DLRUN_NCCL_RANKS_PER_ROOT": 7}, [0]),
        ({"DLRUN_NCCL_RANKS_PER_ROOT": 3, "NCCL_COMM_ID": "127.0.0.1:1"}, [0]),
    ],
)
def test_a_large_job_has_several_roots(dlrun, worker, env, makers):
    calls = inits(DEEP.run(dlrun, worker, env=env))
    assert [call["ids"] for call in calls] == [calls[0]["ids"]] * 7
    assert [int(one[:2], 16) for one in calls[0]["ids"]] == makers
    assert {call["function"] for call in calls} == {"ncclCommInitRank" + "Scalable" * (len(makers) > 1)}


def test_one_root_serves_where_a_rank_lacks_the_scalable_call(dlrun, worker):
    script = f'[ $RANK = 2 ] && exec "{program("worker_without_scalable")}"; exec "{worker}"'
    done = SIMULATED.run(dlrun, "sh", "-c", script, env={"DLRUN_NCCL_RANKS_PER_ROOT": 1})
    assert [call["function"] for call in inits(done)] == ["ncclCommInitRank"] * 4


@pytest.mark.parametrize(
    ("ranks", "assignments", "message"),
    [
        ("3", "DOUBLE_FAIL=cudaSetDevice", "failed: rank 3 on sim1: cudaSetDevice(1) failed: the device is busy"),
        (
            "0",
            "DOUBLE_FAIL=ncclGetUniqueId",
            "failed: rank 0 on sim0: ncclGetUniqueId failed: system error: no interface",
        ),
        (
            "0|2",
            "DOUBLE_FAIL=ncclGetUniqueId DLRUN_NCCL_RANKS_PER_ROOT=2",
            "failed: rank 0 on sim0: ncclGetUniqueId failed: system error: no interface; 1 other rank failed too",
        ),
        ("1", "DLRUN_NCCL_TIMEOUT=soon", "failed: rank 1 on sim0: DLRUN_NCCL_TIMEOUT is 'soon'"),
        ("2", "DLRUN_NCCL_RANKS_PER_ROOT=0", "failed: rank 2 on sim1: DLRUN_NCCL_RANKS_PER_ROOT is '0'"),
        (
            "3",
            "DOUBLE_VERSION=22705",
            "conflict: the ranks have different versions of NCCL: "
            "2.27.5 for rank 3 on sim1; 2.28.9 for rank 0 on sim0 and 2 other ranks",
        ),
    ],
)
def test_every_rank_hears_of_one_ranks_trouble(dlrun, worker, ranks, assignments, message):
    assert_all_refused(SIMULATED.run(dlrun, *on_ranks(ranks, assignments, worker)), message)


@pytest.mark.parametrize("more", ["", "NCCL_HOSTID=same", "NCCL_MULTI_RANK_GPU_ENABLE=$((RANK / 3))"])
def test_two_ranks_on_one_gpu_are_refused_by_name(dlrun, worker, more):
    assert_all_refused(
        SIMULATED.run(dlrun, *on_ranks("1|3", f"DOUBLE_GPU=171 {more}", worker)),
        "conflict: rank 1 on sim0 and rank 3 on sim1 both use GPU-00000000-0000-0000-0000-0000000000ab, "
        "and NCCL needs a GPU for each rank",
    )


@pytest.mark.parametrize(
    "more", ["NCCL_HOSTID=$RANK", "NCCL_MULTI_RANK_GPU_ENABLE=1", "CUDA_VISIBLE_DEVICES=MIG-a$RANK,MIG-b$RANK"]
)
def test_ranks_may_share_a_gpu_where_nccl_allows_it(dlrun, worker, more):
    assert outcomes(SIMULATED.run(dlrun, *on_ranks("*", f"DOUBLE_GPU=171 {more}", worker))) == ALL_OK


@pytest.mark.parametrize(
    ("mode", "env", "name"),
    [("1", {"DLRUN_NCCL_TIMEOUT": "200ms"}, "NCCL communicator"), ("timeout", {}, "NCCL communicator slow")],
)
def test_the_time_limit_names_the_ranks_that_never_came(dlrun, worker, mode, env, name):
    done = SIMULATED.run(dlrun, "sh", "-c", f'[ $RANK = 1 ] && exec "$0" {mode}; exec "$0" 0', worker, env=env)
    assert outcomes(done) == [f"timeout: gather '{name}' timed out after 200ms: ranks 0, 2, 3 did not arrive"]


@pytest.mark.parametrize("mode", ["1", "non-blocking"])
@pytest.mark.parametrize("ending", ["timeout", "interrupted"])
def test_a_stalled_initialisation_is_left_and_its_communicator_aborted(machine, worker, mode, ending):
    limit = "200ms" if ending == "timeout" else "none"
    job = machine.start(worker, mode, env={"DOUBLE_STALL": "go", "WORKER_STAYS": "leave", "DLRUN_NCCL_TIMEOUT": limit})
    job.wait_for("ncclCommInitRank")
    if ending == "interrupted":
        # A signal that comes just before the wait does not end it.
        wait_until(lambda: job.send_signal(signal.SIGUSR1) or outcomes(job), "the wait to end")
    [why] = job.wait_for(f"^0 {ending}: rank 0 on [^:]+: (.*)$")
    assert why.endswith("initialisation did not end within 200ms" if ending == "timeout" else "interrupted the wait")
    machine.write("go", "")
    job.wait_for("^aborted$")
    machine.write("leave", "")
    job.wait()


@pytest.mark.parametrize(("mode", "call"), [("1", "ncclCommInitRank"), ("non-blocking", "NCCL's initialisation")])
def test_nccls_own_error_is_passed_on(dlrun, worker, mode, call):
    done = SIMULATED.run(dlrun, *on_ranks("3", "DOUBLE_FAIL=init", worker, mode))
    assert outcomes(done) == [*ALL_OK[:3], f"failed: rank 3 on sim1: {call} failed: system error: no interface"]


def test_misuse(machine, worker):
    assert outcomes(machine.run(worker, "misuse")) == [
        "usage: dlrun_nccl_comm_init: `comm` is NULL",
        "usage: a timeout is 0 or more, or DLRUN_NO_TIMEOUT, not -3",
        "usage: the table's size is 0, which is too small",
        "usage: the table lacks a function; only init_rank_scalable may be NULL",
        "usage: a communicator is for the rank's own process, and this is a forked child of it",
    ]


def test_the_cuda_example_checks_its_sums(dlrun):
    example = program("allreduce_doubled")
    # The double takes 1 ms for 1 MiB, and each of 4 ranks sends one and a half times that.
    assert (
        "sums are right on 4 ranks: 1 MiB in 1.000 ms, algorithm bandwidth 1.05 GB/s, bus bandwidth 1.57 GB/s"
        in SIMULATED.run(dlrun, example, 1).lines
    )
    wrong = SIMULATED.run(dlrun, *on_ranks("2", "DOUBLE_FAIL=ncclAllReduce", example, 1), status=1)
    assert "rank 2 on sim1: 1 of 262144 sums are wrong" in wrong.stderr
    assert "sums are right" not in wrong.stdout


@pytest.mark.parametrize("id_type", ["tuple", "bytes"])
def test_the_cupy_example_passes_its_id(dlrun, id_type):
    env = {"PYTHONPATH": CUPY_PATH, "PYTHONDONTWRITEBYTECODE": 1, "DOUBLE_ID_TYPE": id_type}
    lines = SIMULATED.run(dlrun, EXAMPLES / "cupy_allreduce.py", env=env).lines
    assert lines[:4] == ["device 0", "device 0", "device 1", "device 1"]
    assert lines[4:8] == [lines[4]] * 4
    assert lines[8:] == [f"rank {rank} of 4 on sim{rank // 2}: sums are right" for rank in range(4)]
