"""--container with a Docker image, which each node pulls from a real registry on the test cluster."""

import hashlib
import json
import shutil
import signal
import subprocess

import pytest

from support import DLRUN, wait_until
from support.containers import PREFIX, WITH_APPTAINER, allow_fuse, small_image, traces

REGISTRY = "head:5000"
IMAGE = f"{REGISTRY}/team/train:1"
ENV = WITH_APPTAINER | {"APPTAINER_NO_HTTPS": "true"}


def write_docker_archive(folder):
    """What `docker save` would make of the small image, whose variables come from ENV lines instead."""
    folder.mkdir()
    root = small_image().parent / "root"
    subprocess.run(["tar", "-C", root, "--exclude=.singularity.d", "-cf", folder / "layer.tar", "."], check=True)
    layer = "sha256:" + hashlib.sha256((folder / "layer.tar").read_bytes()).hexdigest()
    variables = [f"PATH={PREFIX}/bin:/usr/bin", "FROM_IMAGE=image", "LD_LIBRARY_PATH=/image/lib", "RANK=77"]
    config = {"os": "linux", "config": {"Env": variables}, "rootfs": {"type": "layers", "diff_ids": [layer]}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]))
    return shutil.make_archive(folder, "tar", folder)


@pytest.fixture
def cluster(make_cluster):
    if not (shutil.which("docker-registry") and shutil.which("skopeo")):
        pytest.skip("needs the packages docker-registry and skopeo")
    cluster = make_cluster(3, slurm=True)
    allow_fuse(cluster, *cluster.nodes)
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": "store"}}, "http": {"addr": ":5000"}}
    registry = cluster.start("docker-registry", "serve", cluster.write("registry.yml", json.dumps(settings)))
    wait_until(lambda: "listening on" in registry.stderr, "the registry")
    archive = write_docker_archive(cluster.directory / "image")
    cluster.run("skopeo", "copy", "--dest-tls-verify=false", f"docker-archive:{archive}", f"docker://{IMAGE}")
    yield cluster
    registry.send_signal(signal.SIGKILL)
    registry.wait(-signal.SIGKILL)
    wait_until(lambda: not traces(cluster), lambda: f"the removal of {traces(cluster)}")


@pytest.mark.parametrize("way", [["-H", "n[1-3]"], ["-N3", "-g1"]], ids=["ssh", "srun"])
def test_nodes_that_share_a_home_pull_at_once_and_the_images_variables_win(cluster, way):
    show = ["sh", "-c", "echo $RANK $FROM_IMAGE ${LD_LIBRARY_PATH%%:*} $(command -v python)"]
    mine = {"FROM_IMAGE": "user", "LD_LIBRARY_PATH": "/host/lib"}
    for _ in ["pulled", "cached"]:
        done = cluster.run(DLRUN, *way, "--container", IMAGE, *show, env=ENV | mine)
        assert done.lines == [f"{rank} image /image/lib {PREFIX}/bin/python" for rank in range(3)]

    missing = cluster.run(DLRUN, *way, "--container", f"{IMAGE}0", "touch", "started", env=ENV, status=125)
    assert "manifest unknown" in missing.stderr
    assert not (cluster.directory / "started").exists()
