"""From a host that alone has the code and dlrun, one command trains in a container on two hosts that share no disk."""

import re
import sys

from support import ROOT, wait_until
from support.containers import APPTAINER, allow_fuse, traces, trainer_image
from support.packages import portable_package
from support.trainer import SCRIPT, TRAINING_TIMEOUT, first_steps, transformers_env, weights_of


def test_an_unchanged_trainer_survives_a_killed_rank_and_leaves_nothing_behind(make_cluster):
    image = trainer_image()
    cluster = make_cluster(2)
    allow_fuse(cluster, *cluster.nodes)
    cluster.unshare_records()
    (cluster.home / "images").mkdir()
    (cluster.home / "images/pytorch.sif").symlink_to(image)
    project, prefix = "/tmp/project", "/tmp/installed"  # Each host has its own /tmp.
    cluster.run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip = [sys.executable, "-m", "pip", "--python", f"{prefix}/bin/python"]
    cluster.run(*pip, "install", "--no-index", portable_package(".whl"))
    cluster.run("install", "-D", "--mode=644", SCRIPT, f"{project}/train.py")
    plainly = ["dlrun", "-H", "n1,n2", SCRIPT, "out", 30]
    unbroken = cluster.run(*plainly, env=transformers_env(), timeout=TRAINING_TIMEOUT)

    line = re.search(r"^dlrun -H .*", (ROOT / "docs/containers.md").read_text(), re.MULTILINE)[0]
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin:{APPTAINER}", "DIE": "step:17"}
    job = cluster.run("sh", "-c", f"cd {project} && {line} out 30", env=env, timeout=TRAINING_TIMEOUT)

    assert "rank 1 on n2" in job.stderr
    assert (first_steps(job.stdout), weights_of(job.stdout)) == ([1, 16], weights_of(unbroken.stdout))
    folder = re.search(r"written files stay on n1.*? in (\S+): ", job.stderr)[1]
    cluster.run("test", "-s", f"{folder}/out/checkpoint-30/model.safetensors", host="n1")
    wait_until(lambda: not cluster.processes() and not traces(cluster), lambda: f"the end of {traces(cluster)}")
    for host in cluster.nodes:
        places = ["/tmp", "/dev/shm", cluster.home]
        assert cluster.run("find", *places, "-name", "dlrun", "-type", "f", host=host).lines == []
