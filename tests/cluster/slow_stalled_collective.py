"""A mount that stalls on one node while the other waits in a collective, under the default timeouts."""

SCRIPT = """import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
os.path.exists(sys.argv[1])
dist.all_reduce(torch.ones(1))
"""


def test_the_wait_is_explained_and_the_job_goes_on(faulty_fs, torch_env):
    cluster = faulty_fs.cluster
    faulty_fs.truth.mkdir()
    faulty_fs.stall(path="/data*", host="n2")
    script = cluster.write("train.py", SCRIPT)
    job = cluster.start("dlrun", "-H", "n1:1,n2:1", script, faulty_fs.out / "data", env=torch_env)
    job.wait_for(r"rank 0 has waited \d+s for rank 1 on n2", stream="stderr", timeout=200)
    job.wait_for(r"rank 1 is in uninterruptible sleep, as on a stalled .*, at \S*train.py:4 in", stream="stderr")
    faulty_fs.heal()
    assert job.wait(0).stderr.count("uninterruptible") == 1
