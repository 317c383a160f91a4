"""Pretend GPUs: tests/doubles/gpu_driver, made-up kernel files, and a worker that says what it was given."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.command import Machine
from support.paths import BUILD, ROOT
from support.topologies import Socket, Switch

LIBRARIES = BUILD / "tests" / "gpu_driver"
DENIED, LOST, NOT_LOADED, MISMATCH = 4, 15, 9, 18  # Of nvmlReturn_t.
POWER_CAP, TOO_HOT = 0x4, 0x20  # Reasons for a low clock.
WORKER = ["python", "-IS", ROOT / "tests" / "programs" / "python" / "report_placement.py"]
WATCHER = "dlrun --watch-gpus"
ABSENT_NODE = 1000


@dataclass
class Gpu:
    bus: int
    model: str = "A100"
    cuda_place: int = 0  # In CUDA's "fastest first".
    status: int = 0
    mig: list[str] | None = None

    uuid = property(lambda self: f"GPU-{self.bus:02x}c0ffee-1111-2222-3333-444455556666")


class Driver:
    """Commands that get `env` find NVML and CUDA, with these GPUs."""

    def __init__(self, machine, gpus):
        self._machine = machine
        self._folder = machine.directory / "driver"
        self.env = {"LD_LIBRARY_PATH": LIBRARIES, "GPU_DRIVER_FOLDER": self._folder}
        self.install(gpus)

    def install(self, gpus, host=None):
        rows = [
            [0, gpu.bus, gpu.uuid, gpu.model, gpu.cuda_place, gpu.status, int(gpu.mig is not None), *(gpu.mig or [])]
            for gpu in gpus
        ]
        self._write("gpus", host, "".join(" ".join(map(str, row)) + "\n" for row in rows))

    def fail(self, event, fault, host=None):
        """The event is nvmlInit, cuInit, load-nvml or load-cuda; the fault is a status, "crash" or "hang"."""
        self._write(event, host, str(fault))

    def add_nccl(self):
        self.env["LD_LIBRARY_PATH"] = f"{LIBRARIES}:{LIBRARIES / 'nccl'}"

    def set_version(self, part, version, host=None):
        """The part is "driver" or "nccl"."""
        self._write(f"{part}-version", host, str(version))

    def load(self, gpu, mebibytes, processes, host=None):
        """`processes` has the mebibytes of each process id."""
        listed = "".join(f" {pid} {size}" for pid, size in processes.items())
        self._write(f"load-{gpu.bus}", host, f"{mebibytes}{listed}")

    def set(self, gpu, **values):
        """NVML's answers from now on: status, errors, reasons, busy, memory_busy, clock (of 2000) and
        power_limit (of 700000)."""
        for name, value in values.items():
            self._write(f"{name.replace('_', '-')}-{gpu.bus}", None, str(value))

    def raise_xid(self, gpu, xid, mig_instance=0xFFFFFFFF):
        with open(self._folder / f"xids-{gpu.bus}", "a") as events:
            events.write(f"{xid} {mig_instance}\n")

    def callers(self, event):
        """The command lines of dlrun's own processes in which it has happened."""
        entries = [line.split() for log in self._folder.glob("log@*") for line in log.read_text().splitlines()]
        return [" ".join(argv) for name, *argv in entries if name == event and Path(argv[0]).name == "dlrun"]

    def _write(self, name, host, text):
        self._machine.write(self._folder / "new", text).rename(self._folder / (f"{name}@{host}" if host else name))


def placements(command):
    """What each WORKER printed, by rank."""
    return sorted(map(json.loads, command.stdout.splitlines()), key=lambda report: int(report["env"]["RANK"]))


def column(reports, name):
    """A field of each report, or a variable if the name is in capitals."""
    return [report["env"].get(name) if name.isupper() else report[name] for report in reports]


def two_real_cpus():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("binding needs two CPUs")
    return cpus[:2]


def split_machine(first_gpus=(0x10,), second_gpus=(0x20,)):
    """Two of this machine's CPUs as two sockets. The first has memory node 0; the second's does not really exist."""
    first, second = two_real_cpus()
    return [
        Socket(0, [[first]], [Switch(list(first_gpus), ["mlx5_0"])]),
        Socket(ABSENT_NODE, [[second]], [Switch(list(second_gpus), ["mlx5_1"])]),
    ]


_ENTER = """set -e
mount --rbind /dev kernel/real-dev
for tree in dev proc/driver sys/class; do mount --bind kernel/$tree /$tree; done
for library in $(cat kernel/hidden); do mount --bind kernel/hidden "$library"; done
exec "$@"
"""


class MadeUpNode(Machine):
    """Runs dlrun in a mount namespace whose /dev, /proc/driver and /sys/class show no GPU but those added here."""

    def __init__(self, directory):
        unshare = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
        if subprocess.run([*unshare, "true"], capture_output=True).returncode:
            pytest.skip("made-up kernel files need a mount namespace")
        super().__init__(directory, [*unshare, "sh", "-c", _ENTER, "sh", "dlrun"])
        self._kernel = self.directory / "kernel"
        for folder in ["real-dev", "dev", "proc/driver", "sys/class"]:
            (self._kernel / folder).mkdir(parents=True)
        for name in ["null", "zero", "random", "urandom", "tty", "ptmx", "pts", "shm", "fd"]:
            (self._kernel / "dev" / name).symlink_to(self._kernel / "real-dev" / name)
        self._hidden = []
        self.hide_library("libnvidia-ml.so.1")
        self.hide_library("libcuda.so.1")

    def hide_library(self, name):
        listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
        self._hidden += [words[-1] for words in map(str.split, listing.splitlines()) if words[0] == name]
        self.write("kernel/hidden", "\n".join(self._hidden))

    def add_nvidia(self, gpu, minor, granted=True):
        address = f"0000:{gpu.bus:02x}:00.0"
        fields = {"Model": gpu.model, "GPU UUID": gpu.uuid, "Bus Location": address, "Device Minor": minor}
        text = "".join(f"{name}: \t {value}\n" for name, value in fields.items())
        self.write(f"kernel/proc/driver/nvidia/gpus/{address}/information", text)
        for name in ["nvidiactl", *[f"nvidia{minor}"] * granted]:
            self.write(f"kernel/dev/{name}", "")

    def add_amd(self, buses, denied=()):
        """In the kernel's order, after the processor's node. A GPU's unique id is its bus number."""
        nodes = "kernel/sys/class/kfd/kfd/topology/nodes"
        self.write("kernel/dev/kfd", "")
        self.write(f"{nodes}/0/properties", "cpu_cores_count 2\nsimd_count 0\n")
        for node, bus in enumerate(buses, 1):
            minor = 127 + node
            text = f"simd_count 416\nlocation_id {bus << 8}\ndomain 0\ndrm_render_minor {minor}\nunique_id {bus}\n"
            self.write(f"{nodes}/{node}/properties", text)
            if bus not in denied:
                self.write(f"kernel/dev/dri/renderD{minor}", "")
