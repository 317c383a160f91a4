"""Real Apptainer, and images that hold neither dlrun nor the host's Python environments."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.paths import CACHE, FRAMEWORK_PREFIXES, LIGHTNING_PREFIX, SEARCH_PATH

APPTAINER = (CACHE / "apptainer").resolve() / "bin"
WITH_APPTAINER = {"PATH": f"{SEARCH_PATH}:{APPTAINER}"}
PREFIX = "/opt/image"  # Of the image's Python.

_PROGRAMS = "bash cat chmod dd env hostname ls mkdir od printenv readlink rm sh sha256sum sleep touch tr true uname"
_VARIABLES = f"""
export PATH={PREFIX}/bin:/usr/bin:/bin
export FROM_IMAGE=image RANK=77 LOCAL_RANK=77 WORLD_SIZE=78 MASTER_ADDR=nonesuch MASTER_PORT=1
export CUDA_VISIBLE_DEVICES=9
"""


def _copy_libraries(root, *programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        target = root / library.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)


def _make_base(root):
    for folder in ["usr/bin", "usr/lib", "usr/lib64", "etc", "tmp", "var/tmp", ".singularity.d/env"]:
        (root / folder).mkdir(parents=True)
    for name in ["bin", "lib", "lib64"]:
        (root / name).symlink_to(f"usr/{name}")
    for name in ["passwd", "group"]:
        (root / "etc" / name).touch()
    programs = [shutil.copy(shutil.which(name), root / "usr/bin") for name in _PROGRAMS.split()]
    _copy_libraries(root, *programs)
    (libc,) = root.glob("usr/lib/*/libc.so.6")
    for name in ["libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2"]:
        shutil.copy(Path("/usr/lib", libc.parent.name, name), libc.parent)
    (root / ".singularity.d/env/90-environment.sh").write_text(_VARIABLES)
    (root / ".singularity.d/env/99-base.sh").touch()  # Where Apptainer applies APPTAINERENV_*.


def _add_system_python(root):
    python = Path("/usr/bin/python3").resolve()
    prefix = root / PREFIX.lstrip("/")
    unwanted = shutil.ignore_patterns("test", "config-*", "sitecustomize*", "*.opt-?.pyc", "lib2to3", "pydoc_data")
    shutil.copytree(f"/usr/lib/{python.name}", prefix / "lib" / python.name, ignore=unwanted)
    (prefix / "bin").mkdir()
    shutil.copy(python, prefix / "bin/python")
    _copy_libraries(root, python, *prefix.glob("lib/*/lib-dynload/_ctypes.*"))


@contextlib.contextmanager
def _building(name):
    """Gives the image's path, and a folder to build it in unless another test has done that."""
    if not APPTAINER.exists():
        pytest.skip("Apptainer is not set up: run ./dev setup")
    recipes = [Path(__file__), *CACHE.glob("*/recipe")]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(recipes))).hexdigest()[:12]
    folder = CACHE.resolve() / "images" / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = folder / f"done-{digest}"
        if not done.exists():
            shutil.rmtree(folder)
            _make_base(folder / "root")
        yield folder, not done.exists()
        done.touch()


def small_image():
    """A SIF file with a shell and Python. The same tree is in the folder "root" beside it."""
    with _building("small") as (folder, is_new):
        if is_new:
            _add_system_python(folder / "root")
            build = ["apptainer", "build", "--mksquashfs-args=-noD -noF", folder / "small.sif", folder / "root"]
            subprocess.run(build, env=WITH_APPTAINER | {"HOME": folder}, check=True, capture_output=True)
    return folder / "small.sif"


def trainer_image():
    """A folder with PyTorch and Transformers, whose files are hard links to the tests' environments."""
    with _building("trainer") as (folder, is_new):
        if is_new:
            prefix = folder / "root" / PREFIX.lstrip("/")
            prefix.parent.mkdir()
            subprocess.run(["cp", "--archive", "--link", LIGHTNING_PREFIX, prefix], check=True)
            (packages,) = FRAMEWORK_PREFIXES["transformers"].glob("lib/*/site-packages")
            subprocess.run(["cp", "--archive", "--link", packages, prefix / "added"], check=True)
            line = f"import sys; sys.path.insert(1, '{PREFIX}/added')\n"
            (prefix / packages.relative_to(FRAMEWORK_PREFIXES["transformers"]) / "added.pth").write_text(line)
    return folder / "root"


def allow_fuse(cluster, *hosts, allowed=True):
    """Gives the hosts a /dev/fuse of their own, with the mode that distributions give it, or one only for root."""
    script = 'mkdir /run/own && mount -t tmpfs tmpfs /run/own && mknod -m "$0" /run/own/fuse c 10 229'
    for host in hosts:
        mode = "666" if allowed else "600"
        cluster.run_as_root(host, "sh", "-c", f"{script} && mount --bind /run/own/fuse /dev/fuse", mode)


def traces(cluster):
    """What dlrun and Apptainer have left in the hosts' temporary folders, and the mounts of images."""
    found = []
    for host in cluster.hosts:
        process = Path(f"/proc/{cluster.holder_pid(host)}")
        for place in ["tmp", "dev/shm"]:
            found += [name for name in os.listdir(process / "root" / place) if re.match("dlrun|rootfs|bundle", name)]
        found += [line for line in (process / "mounts").read_text().splitlines() if "squash" in line]
    return found
