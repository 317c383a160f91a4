"""Each framework's ordinary script on two hosts, and each way of starting it."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.paths import FRAMEWORK_PREFIXES, ROOT, SEARCH_PATH
from support.slurm import Batch

SCRIPTS = ROOT / "tests" / "programs" / "frameworks"
TIMEOUT = 400  # Four ranks import a framework, perhaps on two busy cores.

# Rank r adds 2 ** r, so the sum is right only if each rank took part once.
EXPECTED = [f"rank {rank} of 4 on n{rank // 2 + 1}: sum 15" for rank in range(4)]

# Two workers on each host. The launchers' own ranks differ from the workers' in each case but the first.
STARTS = {
    "shell": ["dlrun", "-H", "n1:2,n2:2"],
    "sbatch": ["dlrun", "--nproc-per-node=2"],
    "srun": ["srun", "--nodelist=n[1-2]", "--ntasks-per-node=1", "dlrun", "--nproc-per-node=2"],
    "mpirun": ["mpirun.openmpi", "-H", "n1,n2", "-x", "PATH", "dlrun", "--nproc-per-node=2"],
}


@dataclass
class PythonScript:
    script: str
    package: str
    environment: str = "frameworks"
    flags: tuple = ()

    def prepare(self, cluster):
        """Returns dlrun's last arguments, and the folders for PATH."""
        folder = FRAMEWORK_PREFIXES[self.environment] / "bin"
        if not (folder.parent / "recipe").exists():
            pytest.skip(f"{self.package} is not set up in {folder.parent}: run ./dev test-frameworks")
        return [*self.flags, SCRIPTS / self.script], f"{folder}:{SEARCH_PATH}"

    def version(self):
        python = FRAMEWORK_PREFIXES[self.environment] / "bin" / "python"
        return output_of(python, "-c", f"import importlib.metadata as m; print(m.version({self.package!r}))").strip()


@dataclass
class MpiProgram:
    compiler: str | Path
    version_command: list

    def prepare(self, cluster):
        if not shutil.which(self.compiler):
            pytest.skip(f"{self.compiler} is missing: run ./dev setup")
        output_of(self.compiler, "-o", cluster.directory / "with_mpi", SCRIPTS / "with_mpi.c")
        return ["./with_mpi"], SEARCH_PATH

    def version(self):
        return re.search(r"\d+(\.\d+)+", output_of(*self.version_command))[0]


MPICH = FRAMEWORK_PREFIXES["mpich"] / "bin"

FRAMEWORKS = {
    "PyTorch DDP": PythonScript("with_ddp.py", "torch"),
    "Lightning": PythonScript("with_lightning.py", "lightning"),
    "Ignite": PythonScript("with_ignite.py", "pytorch-ignite"),
    "Accelerate": PythonScript("with_accelerate.py", "accelerate"),
    "Transformers": PythonScript("with_transformers.py", "transformers", "transformers"),
    "Transformers, a year old": PythonScript("with_transformers.py", "transformers", "old-transformers"),
    "JAX": PythonScript("with_jax.py", "jax"),
    "mpi4py": PythonScript("with_mpi4py.py", "mpi4py"),
    "Open MPI": MpiProgram("mpicc.openmpi", ["ompi_info", "--version"]),
    "MPICH": MpiProgram(MPICH / "mpicc", [MPICH / "mpichversion"]),
    "DeepSpeed": PythonScript("with_deepspeed.py", "deepspeed", "deepspeed"),
    "Horovod, MPI": PythonScript("with_horovod.py", "horovod", "horovod"),
    "Horovod, Gloo": PythonScript("with_horovod.py", "horovod", "horovod-gloo", ("--horovod-gloo",)),
    "TensorFlow": PythonScript("with_tensorflow.py", "tensorflow-cpu", "tensorflow", ("--tf-config",)),
}

# Their Gloo announces whatever the host's name resolves to, and no variable changes that.
NEED_CLEAN_HOSTS = ["JAX", "Horovod, Gloo"]


def output_of(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT).stdout


def check_cell(request, framework, start):
    if framework in NEED_CLEAN_HOSTS:
        cluster = request.getfixturevalue("make_cluster")(2, slurm=start in ["sbatch", "srun"], clean_hosts=True)
    else:
        cluster = request.getfixturevalue("slurm_cluster")
    arguments, path = FRAMEWORKS[framework].prepare(cluster)
    argv = [*STARTS[start], *arguments]
    if start == "sbatch":
        job = Batch(cluster, "--nodelist=n[1-2] --ntasks-per-node=1", *argv, before=f"PATH={shlex.quote(path)}")
        job.wait(timeout=TIMEOUT)
    else:
        job = cluster.run(*argv, env={"PATH": path}, timeout=TIMEOUT)
    assert sorted(re.findall(r"rank \d+ of \d+ on \S+ sum \S+", job.stdout)) == EXPECTED, str(job)
