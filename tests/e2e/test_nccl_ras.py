"""Counts from a double of NCCL's RAS. The rules have unit tests."""

import json

from support import wait_until
from support.gpus import TOO_HOT, Driver, Gpu
from support.nccl import RAS_WORKER as WORKER

TWO_NODES = ["--simulate", "-N2", "-g1"]
WRAPPER = ["sh", "-c", '"$@"; exit $?', "sh"]


def queries(dlrun):
    log = dlrun.directory / "queries"
    return log.read_text().splitlines() if log.exists() else []


def await_queries(dlrun, count):
    wanted = queries(dlrun).count("0 STATUS") + count
    wait_until(lambda: queries(dlrun).count("0 STATUS") >= wanted, "queries")


def test_different_collectives_end_the_attempt_and_only_one_node_asks(dlrun):
    steps = ["AllReduce AllReduce sync", "AllReduce Broadcast sync"]
    done = dlrun.run(*TWO_NODES, "--report=r.json", *WRAPPER, *WORKER, *steps, status=124)
    assert "rank 0 is in all_reduce #2 of group 0x3fa9c2d1; rank 1 is in broadcast #2 of" in done.stderr
    assert json.loads((dlrun.directory / "r.json").read_text())["cause"]["collective"]["sequence"] == 2
    assert {line.split()[0] for line in queries(dlrun)} == {"0"}


def test_a_wait_is_explained_with_the_trouble_of_the_absent_ranks_gpu_and_the_job_goes_on(dlrun):
    gpus = [Gpu(0x10), Gpu(0x20)]
    driver = Driver(dlrun, gpus)
    driver.set(gpus[1], clock=800, reasons=TOO_HOT)
    steps = ["AllReduce sync", "await:go AllReduce sync"]
    job = dlrun.start(*TWO_NODES, "--stall-warning=1", *WORKER, *steps, env=driver.env)
    job.wait_for("rank 0 has waited .* for rank 1 on sim1", stream="stderr")
    job.wait_for("rank 1 is .*, and its GPU is throttled to 40% of its clock because it is too hot", stream="stderr")
    dlrun.write("go", "")
    job.wait(0)


def test_equal_counts_are_a_wait_only_if_the_gpus_are_busy_without_touching_memory(dlrun):
    gpus = [Gpu(0x10), Gpu(0x20)]
    driver = Driver(dlrun, gpus)
    for gpu in gpus:
        driver.set(gpu, busy=100, memory_busy=40)
    job = dlrun.start(*TWO_NODES, "--stall-warning=1", *WORKER, *["AllReduce await:go"] * 2, env=driver.env)
    await_queries(dlrun, 2)
    assert "wait" not in job.stderr
    for gpu in gpus:
        driver.set(gpu, memory_busy=0)
    job.wait_for("ranks 0, 1 seem to wait for other ranks, with a GPU that is busy", stream="stderr")
    job.wait_for(r"ranks 0, 1 are at \S+with_nccl.py:\d+ in await_file", stream="stderr")
    dlrun.write("go", "")
    job.wait(0)


def test_each_node_gets_a_port_unless_the_user_has_named_one(dlrun):
    show = ["sh", "-c", "echo $NCCL_RAS_ADDR"]
    first, second = dlrun.run(*TWO_NODES, *show).lines
    assert first != second
    assert first.startswith("127.0.0.1:")
    assert dlrun.run(*TWO_NODES, *show, env={"NCCL_RAS_ADDR": "localhost:7"}).lines == ["localhost:7"] * 2
    conf = dlrun.write("nccl.conf", "NCCL_RAS_ADDR=localhost:7\n")
    assert dlrun.run(*TWO_NODES, *show, env={"NCCL_CONF_FILE": conf}).lines == [""] * 2
    assert dlrun.run("-n1", *show).lines == [""]


def test_an_nccl_without_json_is_asked_once(dlrun):
    job = dlrun.start(*TWO_NODES, "-v", *WORKER, "await:go", "await:go", env={"DOUBLE_OLD_RAS": 1})
    job.wait_for("NCCL is older than 2.28.7", stream="stderr")
    dlrun.write("go", "")
    job.wait(0)
    assert queries(dlrun) == ["0 SET FORMAT json"]


def test_a_collective_after_a_rank_has_left_ends_the_attempt(dlrun):
    job = dlrun.start(*TWO_NODES, *WORKER, "AllReduce sync await:go AllReduce sync", "AllReduce sync await:leave")
    await_queries(dlrun, 2)
    dlrun.write("leave", "")
    await_queries(dlrun, 3)
    assert job.status is None  # Rank 0 may be saving the result.
    dlrun.write("go", "")
    assert "rank 1 on sim1 (GPU 0) has ended while the others still wait for it" in job.wait(124).stderr
