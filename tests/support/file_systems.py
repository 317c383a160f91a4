"""Shared file systems that fail, and jobs on them that do as they are told.

Everything is mounted inside a cluster's hosts. A failed test takes that down, which ends mounts and daemons alike.
"""

import contextlib
import errno
import fnmatch
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from support.paths import BUILD, ROOT
from support.processes import wait_until

FAULTY_FS = BUILD / "tests" / "faulty_fs" / "faulty_fs"
_SUPPORT = ROOT / "tests" / "support"
NODES = ["n1", "n2"]
_serial = itertools.count()


def _replace(path, text):
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.rename(path)


class Puppets:
    """A job whose ranks evaluate expressions in programs/python/puppet.py. An exception's result is "TYPE: MESSAGE"."""

    def __init__(self, cluster, out, flags, hosts, ranks_per_node):
        self._orders = cluster.directory / f"orders{next(_serial)}"
        self._orders.mkdir()
        self._ranks_of = []
        self._all = list(range(len(hosts) * ranks_per_node))
        launcher = ["dlrun", "-H", ",".join(hosts), f"--nproc-per-node={ranks_per_node}", "--output-dir", out]
        puppet = ROOT / "tests" / "programs" / "python" / "puppet.py"
        self.command = cluster.start(*launcher, *flags, puppet, self._orders, host=hosts[0])

    def order(self, expression, *ranks):
        """Returns at once, with a number for `results`. Without `ranks`, all do it."""
        number = len(self._ranks_of)
        self._ranks_of.append(ranks or self._all)
        _replace(self._orders / str(number), json.dumps([self._ranks_of[number], expression]))
        return number

    def results(self, number):
        __tracebackhide__ = True
        lines = self.command.wait_for(rf"^{number} (\d+) (.*)\n", count=len(self._ranks_of[number]))
        return [json.loads(result) for _, result in sorted(lines)]

    def has_result(self, number):
        return any(line.startswith(f"{number} ") for line in self.command.lines)

    def do(self, expression, *ranks):
        """The result, which must be the same on all of the ranks."""
        __tracebackhide__ = True
        first, *others = self.results(self.order(expression, *ranks))
        assert others == [first] * len(others), f"the first rank got {first!r}"
        return first

    def finish(self):
        """Ends the job, which must succeed, and returns its stderr."""
        __tracebackhide__ = True
        self.order("sys.exit()")
        return self.command.wait().stderr


class _FileSystem:
    """`out` is the output directory as the nodes name it, and `truth` is where the test finds what it really holds."""

    truth: Path

    def __init__(self, cluster):
        self.cluster = cluster
        self.mount_point = cluster.directory / f"mount{next(_serial)}"
        self.mount_point.mkdir()
        self.out = self.mount_point / "out"

    def unmount(self):
        """A daemon ends once its mount is no longer in use. A changed cluster goes down anyway."""
        if not self.cluster.changed:
            for host in NODES:
                self._as_root(host, "umount", "--lazy", "--no-canonicalize", self.mount_point)

    def start(self, *flags, hosts=None, ranks_per_node=1):
        """dlrun itself runs on the first host, so it meets that host's faults too."""
        return Puppets(self.cluster, self.out, flags, hosts or NODES, ranks_per_node)

    def refusal(self, *flags, **options):
        """The stderr of a job that must end before any worker starts."""
        __tracebackhide__ = True
        job = self.start(*flags, **options)
        job.order("sys.exit()")
        return job.command.wait(125).stderr

    def prepare(self, *steps, flags=()):
        job = self.start(*flags)
        for step in steps:
            assert job.do(f"save({step})") == step
        assert job.finish() == ""

    def resumed_step(self, *flags):
        job = self.start(*flags)
        step = job.do("resumed()")
        assert "damaged" not in job.finish()
        return step

    def committed_steps(self):
        return sorted(json.loads(file.read_text())["step"] for file in self.truth.glob("*/*/dlrun-manifest.json"))

    def debris(self):
        folders = [path for path in self.truth.glob("checkpoints/*") if not (path / "dlrun-manifest.json").exists()]
        return folders + [
            path for name in ["open", "staging", "claims"] for path in self.truth.glob(f".dlrun/{name}/*")
        ]

    def _as_root(self, host, *argv):
        """For what `unmount` undoes, so that the next test can have the cluster."""
        changed = self.cluster.changed
        self.cluster.run_as_root(host, *argv)
        self.cluster.changed = changed


class SmallDisk(_FileSystem):
    """One real tmpfs that all nodes have mounted."""

    def __init__(self, cluster):
        super().__init__(cluster)
        options = "size=1m,nr_inodes=200,mode=777"
        self._as_root(NODES[0], "mount", "-t", "tmpfs", "-o", options, "tmpfs", self.mount_point)
        holders = [str(cluster.holder_pid(host)) for host in NODES]
        subprocess.run([sys.executable, _SUPPORT / "share_mount.py", self.mount_point, *holders], check=True)
        self.truth = Path(f"/proc/{holders[0]}/root{self.out}")
        self._ballast = self.truth.with_name("ballast")

    def fill(self, what):
        """Uses up the "blocks" or the "inodes"."""
        self._ballast.mkdir(exist_ok=True)
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            while True:
                (self._ballast / str(next(_serial))).write_bytes(bytes(1 << 21 if what == "blocks" else 0))

    def make_room(self):
        shutil.rmtree(self._ballast)

    def remount(self, host, mode):
        """Makes it "ro" or "rw" on one host."""
        self._as_root(host, "mount", "-o", f"remount,bind,{mode}", self.mount_point)


class Operation(NamedTuple):
    host: str
    name: str
    path: str
    result: str


class FaultyFileSystem(_FileSystem):
    """tests/doubles/faulty_fs on each node, over one folder. Path patterns start in the output directory."""

    def __init__(self, cluster, locks="shared"):
        if not FAULTY_FS.exists() or not os.path.exists("/dev/fuse"):
            pytest.skip("injecting file-system faults needs /dev/fuse, and libfuse3-dev when the tests are built")
        super().__init__(cluster)
        self._backing = cluster.write(f"{self.mount_point.name}-backing/.keep", "").parent
        self._control = cluster.write(f"{self.mount_point.name}-control/log", "").parent
        self._rules = {host: [] for host in NODES}
        self.truth = self._backing / "out"
        for host in NODES:
            self._as_root(host, FAULTY_FS, self._backing, self.mount_point, self._control, host, locks)

    def fail(self, operation, error, path="*", host=None):
        self._add(host, "fail", operation, path, error)

    def stall(self, operation="*", path="*", host=None, killable=True):
        self._add(host, "stall" if killable else "hang", operation, path, "-")

    def freeze(self, host, path="/*", until_opened=False):
        """The host goes on seeing what is there now: until `heal`, or with `until_opened` until it opens the folder."""
        copy = self._control / f"copy{next(_serial)}"
        subprocess.run(["cp", "-a", self._backing, copy], check=True)
        self._add(host, "cached" if until_opened else "stale", "*", path, copy)

    def heal(self):
        for host, rules in self._rules.items():
            rules.clear()
            _replace(self._control / host, "")

    def log(self):
        lines = (self._control / "log").read_text().split("\n")[:-1]
        return [Operation(*line.split(" ")) for line in lines]

    def positions(self, host, operation, path, result="0"):
        """Where the log has such operations."""
        patterns = [host, operation, f"/out{path}", result]
        return [index for index, entry in enumerate(self.log()) if all(map(fnmatch.fnmatchcase, entry, patterns))]

    @contextlib.contextmanager
    def awaiting(self, host, operation, path, result, count=1):
        """After the block, waits until the log has gained `count` such operations."""
        before = len(self.positions(host, operation, path, result))
        yield
        wait_until(
            lambda: len(self.positions(host, operation, path, result)) >= before + count,
            f"{count} x {operation} of {path} on {host} with the result {result}",
        )

    def _add(self, host, action, operation, path, argument):
        for name in [host] if host else self._rules:
            self._rules[name].append(f"{action} {operation} /out{path} {argument}\n")
            _replace(self._control / name, "".join(self._rules[name]))
