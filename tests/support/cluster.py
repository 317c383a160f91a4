"""A cluster of tests/cluster/lab, driven from Python."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.command import Command, Machine, encode_variables
from support.paths import BUILD, CACHE, EXAMPLES, FRAMEWORK_PREFIXES, LIGHTNING_PREFIX, ROOT, SEARCH_PATH, TORCH_PREFIX
from support.processes import TIMEOUT, descendant_pids, living

LAB = ROOT / "tests" / "cluster" / "lab"
_serial = itertools.count()


def why_no_cluster():
    """None when this process can start one."""
    if os.geteuid() != 0:
        return "the test cluster needs root"
    if subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode:
        return "the test cluster needs namespaces, which root may not make here (an unprivileged container?)"
    return None


def _shown_folders():
    torch_base = (TORCH_PREFIX / "bin" / "python").resolve().parents[1]  # Elsewhere, for a virtual environment.
    folders = [BUILD, EXAMPLES, ROOT / "tests", ROOT / "bench", ROOT / "env", CACHE, sys.prefix, sys.base_prefix]
    folders += [TORCH_PREFIX, torch_base, LIGHTNING_PREFIX, *FRAMEWORK_PREFIXES.values()]
    found = {Path(folder).resolve() for folder in folders if os.path.isdir(folder)} - {Path("/usr"), Path("/")}
    return sorted(folder for folder in found if found.isdisjoint(folder.parents))  # Each costs every host's start.


class Cluster(Machine):
    """The hosts "head" and n1..nN. Commands run as an ordinary user, on head unless `host=` names another.

    They run in `directory`, which all hosts and the test share. The build, examples/, tests/, env/ and the Python
    environments have the same paths there as here.

    `proctrack` is how Slurm finds a job's processes: "linuxproc", "pgid" or, under tests/vm, "cgroup". `slurm_conf` has
    lines for slurm.conf, which replace those that set the same key or partition; {home} in one stands for `home`.
    With `nfs`, "3" or "4.2" and only under tests/vm, every host mounts `home` from a server whose disk the test sees.
    """

    running = []  # noqa: RUF012 - All that are up.

    def __init__(
        self,
        nodes,
        *,
        slurm=False,
        proctrack="linuxproc",
        slurm_conf=(),
        nfs=None,
        gpus=(),
        real_cpus=False,
        clean_hosts=False,
        show=(),
    ):
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        self.hosts = ["head", *self.nodes]
        self.slurm = slurm
        self.proctrack = proctrack
        self.nfs = nfs
        self.changed = False  # Then it is not handed to another test.
        self._variables = {"LAB_NAME": f"{os.getpid()}-{next(_serial)}", "PATH": "/usr/bin:/bin"}
        self.home = Path(self._lab("home").strip())
        options = ["--owner", os.getpid(), *["--slurm"] * slurm, *["--clean-hosts"] * clean_hosts]
        options += ["--proctrack", proctrack, *["--real-cpus"] * real_cpus]
        for line in slurm_conf:
            options += ["--slurm-conf", line.replace("{home}", str(self.home))]
        if nfs:
            options += ["--nfs", nfs]
        if gpus:
            options += ["--gpus", ",".join(map(str, gpus))]
        for folder in [*_shown_folders(), *show]:
            options += ["--show", folder]
        self._lab("up", nodes, *options)
        self._uid = self.home.stat().st_uid
        self._holders = {file.stem: int(file.read_text()) for file in self.home.parent.glob("*.pid")}
        Cluster.running.append(self)
        super().__init__(self.home)

    def down(self):
        self._lab("down")
        Cluster.running.remove(self)

    def use_new_directory(self):
        self.directory = self._give_to_user(Path(tempfile.mkdtemp(prefix="job-", dir=self.home)))

    def write(self, name, content):
        return self._give_to_user(super().write(name, content))

    def address(self, host, network=0):
        return f"10.77.{network}.{250 if host == 'head' else host.removeprefix('n')}"

    def processes(self, host=None, name=None):
        """The user's processes on one host or on all, parents first. `name` is what ps shows, such as "sleep"."""
        hosts = [host] if host else self.hosts
        inside = {_pid_namespace(self._holders[host], "pid_for_children"): [] for host in hosts}
        inside.pop(None, None)  # It has crashed.
        # What a command brought into the host descends from the test, and not from the host's PID 1.
        for pid in descendant_pids(1):
            inside.get(_pid_namespace(pid), []).append(pid)
        found = living(itertools.chain(*inside.values()))
        return [process for process in found if process.uid == self._uid and name in (None, process.name)]

    def jobs(self):
        """The ids of the Slurm jobs that have not ended."""
        return self._lab("on", "head", "squeue", "--noheader", "--format=%i").split()

    def holder_pid(self, host):
        """A process that is in the host's network for as long as the host is up."""
        return self._holders[host]

    def holder_pids(self):
        """The processes under which the cluster itself runs."""
        return set(self._holders.values())

    def run_as_root(self, host, *argv):
        """Returns the command's stdout."""
        return self._change("root", host, *argv)

    def cut(self, host):
        self._change("cut", host)

    def heal(self, host):
        self._change("heal", host)

    def crash(self, host):
        self._change("crash", host)

    @contextlib.contextmanager
    def stalled_server(self):
        """The NFS server answers no one until the block ends."""
        self._lab("cut", "nfs")
        try:
            yield
        finally:
            self._lab("heal", "nfs")

    def add_network(self, interface, hosts=None, network=1):
        """Connects the hosts (default: all) by another network, on which they have address(host, network)."""
        for host in hosts or self.hosts:
            self._change("connect", host, interface, network)

    def add_decoy(self, interface="docker0", address="172.17.0.1/16", hosts=None):
        """Gives the hosts (default: all) the same address on an interface that leads nowhere and is listed first."""
        for host in hosts or self.hosts:
            self._change("decoy", host, interface, address)

    def rename_interface(self, host, old, new):
        self._change("rename", host, old, new)

    def hide(self, host, path):
        """Makes a file or folder missing on one host, whose writes beside it then stay its own."""
        self._change("hide", host, self.directory / path)

    def unshare_records(self):
        """Gives each host a state folder of its own, as rented machines have."""
        folder = self.home / ".local"
        folder.mkdir(exist_ok=True)
        for host in self.hosts:
            self.run_as_root(host, "mount", "-t", "tmpfs", "-o", f"uid={self._uid}", "tmpfs", folder)

    def set_hosts_file(self, host, text):
        self.changed = True
        (self.home.parent / "etc" / f"hosts.{host}").write_text(text)  # In place: the host has this very file mounted.

    def set_shell(self, name):
        self._change("shell", shutil.which(name) or name)

    def set_startup_file(self, text):
        """Has bash, tcsh and zsh run `text` at the start of every ssh session."""
        self.changed = True
        for name in [".bashrc", ".cshrc", ".zshenv"]:
            self.write(self.home / name, text + "\n")

    def _give_to_user(self, path):
        for entry in [path, *path.parents]:
            if entry.is_relative_to(self.home):
                os.chown(entry, self._uid, self._uid)
        return path

    def _start(self, argv, env, cwd, options):
        removed = [f"--unset={name}" for name, value in env.items() if value is None]
        added = [b"=".join(item) for item in encode_variables({"PATH": SEARCH_PATH} | env).items()]
        wrapper = [LAB, "on", options.pop("host", "head"), "env", "-C", cwd, *removed, *added]
        return Command(argv, cwd="/", env=self._variables, wrapper=wrapper, **options)

    def _change(self, *argv):
        self.changed = True
        return self._lab(*argv)

    def _lab(self, *argv):
        argv = [str(word) for word in [LAB, *argv]]
        done = subprocess.run(argv, env=self._variables, input="", capture_output=True, text=True, timeout=5 * TIMEOUT)
        assert done.returncode == 0, f"lab {' '.join(argv[1:])}: {done.stderr}"
        return done.stdout


def _pid_namespace(pid, link="pid"):
    try:
        return os.readlink(f"/proc/{pid}/ns/{link}")
    except OSError:
        return None
