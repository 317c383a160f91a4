"""--preload on real hosts. ./dev test --preload runs the other files here with it."""

from support import wait_until

MODULE = "import os, socket\nwith open('imports', 'a') as log: print(socket.gethostname(), file=log)"
SCRIPT = """import os, signal, time, counted
if os.environ["DLRUN_ATTEMPT"] == "0":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    print("waiting", os.environ["SLURM_JOB_ID"])
    signal.sigwait([signal.SIGUSR1])
    print("warned")
    while not os.path.exists("fail"): time.sleep(0.01)
    os._exit(os.environ["RANK"] == "0")
print("done on", os.environ["DLRUN_HOST"])
"""


def test_a_warm_parent_outlives_slurms_warning_and_a_spare_has_one(slurm_cluster):
    cluster = slurm_cluster
    cluster.write("counted.py", MODULE)
    cluster.write("train.py", SCRIPT)
    flags = ["-N2", "-g2", "--spares=1", "--max-restarts=1", "--preload=counted"]
    job = cluster.start("salloc", "-N3", "--gres=gpu:2", "--quiet", "dlrun", *flags, "train.py")
    slurm_job = job.wait_for(r"waiting (\d+)", count=4)[0]
    imports = cluster.directory / "imports"
    wait_until(lambda: len(imports.read_text().split()) == 3, "the spare's import")
    cluster.run("scancel", "--signal=USR1", slurm_job)
    job.wait_for("^warned$", count=4)
    cluster.write("fail", "")
    assert job.wait().stdout.count("done on") == 4
    assert sorted(imports.read_text().split()) == ["n1", "n2", "n3"]
