"""--container with real Apptainer, which runs without root."""

import json
import re
import signal
from pathlib import Path

import pytest

from support import DLRUN, ROOT
from support.cluster import Cluster
from support.containers import APPTAINER, PREFIX, WITH_APPTAINER, allow_fuse, small_image, traces
from support.main_job import run_main_job
from support.processes import wait_until
from support.remote import DEEP_TREE, install, the_error
from support.slurm import Batch, salloc

BARE = {"PATH": f"/usr/bin:/bin:{APPTAINER}"}
HOSTS = ["-H", "n1,n2"]
IDLE = ["sh", "-c", "echo up; exec sleep 600"]

# The import needs the image, as a real script's save does.
SAVES_ON_SIGNAL = """
import os, signal, time
def note(number, frame):
    import decimal, fractions
    print(signal.Signals(number).name, flush=True)
    if number == signal.SIGTERM:
        time.sleep(0.5)
        import argparse
        open(f"saved-{os.environ['RANK']}", "w").close()
        os._exit(0)
signal.signal(signal.SIGTERM, note)
signal.signal(signal.SIGUSR1, note)
print("up", flush=True)
while True:
    signal.pause()
"""


@pytest.fixture(scope="session")
def image():
    return small_image()


@pytest.fixture
def cluster(image, shared_cluster):
    """n4 may not use FUSE, like a rented machine that is itself a container."""
    cluster = shared_cluster(4, slurm=True, show=(image.parent,))
    if not hasattr(cluster, "has_fuse"):
        allow_fuse(cluster, "head", "n1", "n2", "n3")
        allow_fuse(cluster, "n4", allowed=False)
        cluster.has_fuse, cluster.changed = True, False
    yield cluster
    if cluster in Cluster.running:
        wait_until(lambda: not traces(cluster), lambda: f"the removal of {traces(cluster)}")


@pytest.mark.parametrize("way", ["ssh", "srun", "local"])
def test_the_client_guards_and_preloading_work_where_neither_image_nor_node_has_dlrun(cluster, image, way):
    dlrun = install(cluster)
    start, ranks = {
        "ssh": ([dlrun, "-H", "n[1-4]"], 4),
        "srun": ([*salloc("-N2 --gres=gpu:2"), dlrun], 4),
        "local": ([dlrun, "-n2"], 2),
    }[way]
    prefixes = run_main_job(cluster, *start, f"--container={image}", ranks=ranks, python="python", env=BARE | DEEP_TREE)
    assert {str(prefix) for prefix in prefixes.values()} == {"/.dlrun"}


@pytest.mark.parametrize("way", [HOSTS, ["-N2", "-g1"], ["-n2"]], ids=["ssh", "srun", "local"])
def test_the_image_wins_over_the_host_and_dlrun_over_the_image(cluster, image, way):
    version = next((image.parent / "root" / PREFIX.lstrip("/")).glob("lib/python*")).name
    cluster.write(cluster.home / f".local/lib/{version}/site-packages/of_host.py", "")
    cluster.write("venv/lib/python3/site-packages/of_host.py", "")
    cluster.write("src/mine.py", "")
    script = "import json, os, sys, mine, importlib.util as u; print(json.dumps([sys.executable, "
    cluster.write("show.py", script + "bool(u.find_spec('of_host')), dict(os.environ)]))")
    mine = {"FROM_IMAGE": "user", "FROM_USER": "a b", "VIRTUAL_ENV": "/host", "LD_LIBRARY_PATH": "/host/lib"}
    mine |= {"PYTHONPATH": "src:venv/lib/python3/site-packages", "PYTHONHOME": "/host", "APPTAINERENV_FORCED": "yes"}
    done = cluster.run(DLRUN, *way, "--container", image, "-x", "SET=1", "show.py", env=WITH_APPTAINER | mine)

    reports = sorted(map(json.loads, done.lines), key=lambda report: report[2]["RANK"])
    assert [(python, sees_hosts) for python, sees_hosts, _ in reports] == [(f"{PREFIX}/bin/python", False)] * 2
    for rank, (*_, found) in enumerate(reports):
        names = ["RANK", "WORLD_SIZE", "FROM_IMAGE", "FROM_USER", "SET", "FORCED", "VIRTUAL_ENV"]
        assert [found.get(name) for name in names] == [str(rank), "2", "image", "a b", "1", "yes", None]
        assert found["PATH"].startswith(f"{PREFIX}/bin:")
        assert found["MASTER_ADDR"] != "nonesuch"
        assert found["MASTER_PORT"] != "1"
        assert "/host" not in found["LD_LIBRARY_PATH"]
        assert "-g1" not in way or found["CUDA_VISIBLE_DEVICES"] == "0"
        assert not [name for name in found if name.startswith(("DLRUN_CONTAIN", "DLRUN_HOST_V"))]
    assert done.stderr == ""


def test_a_setup_runs_in_the_container_and_finds_no_conda_of_the_hosts(cluster, image):
    cluster.write("miniforge3/bin/conda", "#!/bin/sh\n")
    flags = ["dlrun", "-N2", "--container", image, "--export=PATH"]
    env = WITH_APPTAINER | {"HOME": cluster.directory, "TOKEN": "withheld"}
    show = ["sh", "-c", "echo $FOUND $TOKEN"]
    done = cluster.run(*flags, "--setup=conda info || export FOUND=$(command -v python)", *show, env=env)
    assert done.lines == [f"{PREFIX}/bin/python"] * 2


def test_a_synced_job_keeps_its_files_and_sees_where_its_links_lead(cluster, image):
    cluster.write("code/job.py", "print(open('data/text').read()); open('saved', 'w').close()")
    cluster.write("dataset/text", "words")
    (cluster.directory / "code/data").symlink_to("../dataset")
    done = cluster.run(DLRUN, *HOSTS, "--sync=.", "--container", image, "job.py", cwd="code", env=WITH_APPTAINER)
    assert done.lines == ["words"] * 2
    assert Path(re.search(r"written files stay on n1, n2, in (\S+): saved", done.stderr)[1], "saved").exists()


def test_a_mount_from_the_synced_folder_shows_the_snapshot(cluster, image):
    version = cluster.write("code/lib/version", "1")
    start = [DLRUN, *HOSTS, "--sync=.", "--container", image]
    options = {"cwd": "code", "env": WITH_APPTAINER}
    script = "echo up; until [ -e /work/go ]; do sleep 0.02; done; cat /work/lib/version /mnt/lib/version; echo"
    job = cluster.start(*start, "--mount=.:/work", "--mount=lib:/mnt/lib:ro", "sh", "-c", script, **options)
    job.wait_for("up", count=2)
    version.write_text("2")
    refused = cluster.run(*start, "--mount=.:/work", "true", status=125, **options)
    assert "where another job runs other code" in the_error(refused)
    (copy,) = [
        path.parents[1]
        for path in cluster.home.glob(".local/share/dlrun/sync/*/lib/version")
        if path.read_text() == "1"
    ]
    (copy / "go").touch()
    assert job.wait().lines == ["11", "11", "up", "up"]
    assert "mount its folder" in cluster.run(*start, "--mount=lib/version:/v", "true", status=125, **options).stderr


def test_a_plain_folder_is_an_image_and_apptainer_is_found_in_a_conda_environment(cluster, image):
    start = [DLRUN, "-H", "n1", "--container", image.parent / "root"]
    assert cluster.run(*start, "-x", f"PATH=/usr/bin:{APPTAINER}", "printenv", "RANK").stdout == "0\n"
    known = cluster.write(cluster.home / ".conda/environments.txt", f"/absent\n{APPTAINER.parent}\n")
    try:
        assert "in the container" in cluster.run(*start, "--wrap=0:strace", "true", status=127).stderr
    finally:
        known.unlink()


def test_ranks_are_bound_with_the_hosts_hwloc(cluster, image):
    job = ["-H", "n1", "-n2", "--overlap", "--cpu-bind=gpu", "bash", "-c"]
    job.append("status=$(</proc/$$/status); set -- ${status#*Cpus_allowed_list:}; echo $RANK $1")
    inside = cluster.run(DLRUN, "--container", image, *job, env=WITH_APPTAINER).lines
    assert inside == cluster.run(DLRUN, *job).lines != cluster.run(DLRUN, *job[:4], *job[5:]).lines


def test_the_pages_command(cluster, image):
    line = re.search(r"^dlrun -N2 .*", (ROOT / "docs/containers.md").read_text(), re.MULTILINE)[0]
    (cluster.home / "images").mkdir(exist_ok=True)
    (cluster.home / "images/pytorch.sif").symlink_to(image)
    cluster.write("datasets/text", "words")
    cluster.write("train.py", "import sys; print(open(sys.argv[2] + '/text').read())")
    done = cluster.run("sh", "-c", line.replace("/datasets", "datasets"), env=WITH_APPTAINER)
    assert done.lines == ["words"] * 8


def test_what_is_mounted(cluster, image):
    script = "mount -t tmpfs -o mode=777 tmpfs /mnt && mkdir -m 777 /mnt/linked /mnt/other && echo x >/mnt/other/x"
    cluster.run_as_root("n1", "sh", "-c", script)
    odd = 'a, "b" $c'
    cluster.write(f"{odd}/file", "odd\n")
    (cluster.directory / "data").symlink_to("/mnt/linked")
    start = [DLRUN, "-H", "n1", "--container", image, "--output-dir=/mnt/new/run", "--log-dir=/mnt/logs"]
    script = "cat /odd/file; touch here data/kept $DLRUN_OUTPUT_DIR/kept; touch /odd/new || ls /mnt"
    done = cluster.run(*start, "--mount", f"{odd}:/odd:ro", "sh", "-c", script, env=WITH_APPTAINER)
    assert done.stdout.split() == ["odd", "linked", "logs", "new"]
    cluster.run("ls", "here", "/mnt/linked/kept", "/mnt/new/run/kept", host="n1")

    for line, hint in [
        ("open('/mnt/other/x')", "show it in the container with --mount"),
        ("open('/x', 'w')", "read-only"),
    ]:
        assert hint in cluster.run(*start, "python", "-c", line, env=WITH_APPTAINER, status=1).stderr.splitlines()[-1]


@pytest.mark.parametrize("way", [HOSTS, ["-N2", "-n2"]], ids=["ssh", "srun"])
def test_what_is_missing_is_named_before_any_worker_starts(cluster, image, way):
    def error(*flags, env=WITH_APPTAINER, status=125, program="touch"):
        return the_error(cluster.run(DLRUN, *way, *flags, program, "started", env=env, status=status))

    here = cluster.directory
    assert f"cannot read the image '{here}/no.sif': No such file" in error("--container=no.sif")
    assert "neither apptainer nor singularity" in error("--container", image, env={})
    assert f"cannot mount '{here}/no': No such file" in error("--container", image, "--mount=no:/data")
    cluster.write("torn.sif", image.read_bytes()[:100])
    assert "image format not recognized" in error("--container=torn.sif")
    assert "in the container" in error("--container", image, program="ssh", status=127)
    assert not (here / "started").exists()


def test_flags_that_cannot_work_are_refused(cluster):
    def error(*flags):
        return the_error(cluster.run(DLRUN, *flags, "true", status=125))

    assert "--mount needs a container" in error("--mount=/data")
    assert "SRC:DST:ro" in error("--container=a.sif", "--mount=/data:data")
    assert "Pyxis, which this Slurm does not have" in error("-N2", "--container-image=ubuntu:24.04")
    plan = cluster.run(DLRUN, *HOSTS, "--container=registry.test/a/b", "--mount=.:/w:ro", "--dry-run", "true").stdout
    assert f"Container: docker://registry.test/a/b, with Apptainer\nMounted: {cluster.directory} at /w, read" in plan


def test_hooks_stacks_and_a_restart_work_inside(cluster, image):
    cluster.write("work.py", "import os, time\ndef toil(): print('up', flush=True); time.sleep(600)\ntoil()\n")
    job = cluster.start(DLRUN, *HOSTS, "--container", image, "--max-restarts=1", "work.py", env=WITH_APPTAINER)
    job.wait_for("up", count=2)
    for host in ["head", "n2"]:
        assert "toil" in cluster.run("dlrun-ctl", "stacks", host=host).stdout
    (worker, *_) = [process for process in cluster.processes("n2", "python") if "work.py" in process.argv]
    assert b"/.dlrun/lib/libdlrun-hooks.so" in Path(f"/proc/{worker.pid}/maps").read_bytes()
    worker.kill()
    job.wait_for("up", count=4)
    job.send_signal(signal.SIGINT)
    job.wait(-signal.SIGINT)


def test_the_image_stays_mounted_while_slurm_signals_every_process(cluster, image):
    cluster.write("work.py", SAVES_ON_SIGNAL)
    before = f"PATH=$PATH:{APPTAINER}"
    job = Batch(cluster, "-w n[1-2]", "dlrun", "-n2", "--container", image, "work.py", before=before)
    job.wait_for("up", count=2)
    cluster.run("scancel", "--signal=USR1", job.id)
    job.wait_for("SIGUSR1", count=2)
    cluster.run("scancel", job.id)
    wait_until(lambda: len(list(cluster.directory.glob("saved-*"))) == 2, lambda: f"two saves from {job}")
    assert job.stdout.count("SIGUSR1") == 2


@pytest.mark.parametrize("victim", ["outside", "apptainer", "squashfuse", "agent", "front"])
def test_a_kill_leaves_no_process_mount_or_copy(cluster, image, victim):
    job = cluster.start(install(cluster), *HOSTS, "--node-timeout=6", "--container", image, *IDLE, env=BARE)
    job.wait_for("up", count=2)
    outside, _, agent = cluster.processes("n2", "dlrun")
    (fuse,) = [process for process in cluster.processes("n2") if "fuse" in process.name]
    (apptainer,) = [process for process in cluster.processes("n2") if process.argv[0].startswith("Apptainer")]
    if victim == "front":
        job.send_signal(signal.SIGKILL)
        job.wait(-signal.SIGKILL)
    else:
        {"outside": outside, "apptainer": apptainer, "squashfuse": fuse, "agent": agent}[victim].kill()
        assert "n2" in job.wait(125).stderr
        assert victim != "squashfuse" or "the process that reads the image was killed" in job.stderr


def test_ctrl_c_ends_a_pull(cluster):
    cluster.write("bin/apptainer", "#!/bin/sh\ntouch $HOME/pulling-$(hostname)\nexec sleep 600\n").chmod(0o755)
    path = {"PATH": f"{cluster.directory}/bin:/usr/bin:/bin"}
    job = cluster.start(DLRUN, "-H", "head,n1", "--container=docker://registry.test/a", "true", env=path)
    wait_until(lambda: len(list(cluster.home.glob("pulling-*"))) == 2, "both pulls")
    job.send_signal(signal.SIGINT)
    assert "may need minutes" in job.wait(-signal.SIGINT).stderr


def test_tasks_of_srun_each_start_a_container(cluster, image):
    flags = ["--container", image, "--output-dir=runs/%t"]
    done = cluster.run("srun", "-w", "n[1-2]", DLRUN, *flags, "sh", "-c", "echo $RANK $FROM_IMAGE", env=WITH_APPTAINER)
    assert (done.lines, len(list(cluster.directory.glob("runs/*")))) == (["0 image", "1 image"], 1)
