"""Runs small Python scripts that use the client, as a job or as a world of one."""

import itertools
import json
import textwrap

from support.command import Machine
from support.paths import BUILD, DLRUN, ROOT

PACKAGE_PATH = BUILD / "share" / "dlrun" / "python"

_PRELUDE = f"""\
import json, os, signal, sys, threading
from pathlib import Path
import dlrun
sys.path.append({str(ROOT / "tests" / "programs" / "python")!r})
from checks import await_file, fork, raises, signal_main, touch, until, when_waiting
job = dlrun.current()
out = job.output_dir
"""
_LAST_LINE = "reached the end"
_serial = itertools.count()


class Scripts(Machine):
    """A script finds `job`, `out` and the helpers of programs/python/checks.py ready. Its output directory is `out`.

    With `nodes`, it runs under dlrun --simulate; without, it runs alone.
    """

    def __init__(self, directory, nodes=0, ranks_per_node=1):
        super().__init__(directory)
        self.nodes = nodes
        self.world_size = nodes * ranks_per_node or 1
        self.out = self.directory / "out"
        self._launcher = [DLRUN, "--simulate", f"-N{nodes}", f"--nproc-per-node={ranks_per_node}"]

    def start_script(self, source, *flags, env=None, output=True, **options):
        script = self.write(
            f"script{next(_serial)}.py", f"{_PRELUDE}{textwrap.dedent(source)}\nprint({_LAST_LINE!r})\n"
        )
        variables = {"PYTHONDONTWRITEBYTECODE": 1, "PYTHONWARNINGS": "error::ResourceWarning"}
        if self.nodes:
            argv = [*self._launcher, *["--output-dir", self.out] * output, *flags, script]
        else:
            argv = ["python", "-u", script]
            variables |= {"PYTHONPATH": PACKAGE_PATH, "DLRUN_OUTPUT_DIR": self.out if output else None}
        return self.start(*argv, env=variables | (env or {}), **options)

    def check(self, source, *flags, finishers=None, timeout=60, **options):
        """The script's own assertions must hold, and `finishers` ranks (default: all) must reach its end."""
        __tracebackhide__ = True
        command = self.start_script(source, *flags, **options)
        command.close_stdin()
        command.wait(0, timeout)
        assert command.stdout.count(_LAST_LINE) == (finishers or self.world_size), command
        assert "Traceback" not in command.stderr, command
        return command

    def manifests(self):
        """Those of the committed checkpoints, oldest first, each with its "directory"."""
        files = self.out.glob("checkpoints/*/dlrun-manifest.json")
        found = [json.loads(file.read_bytes()) | {"directory": file.parent} for file in files]
        return sorted(found, key=lambda manifest: manifest["sequence"])

    def leftovers(self):
        """Marks, staged files and claims."""
        return [path for folder in ["open", "staging", "claims"] for path in self.out.glob(f".dlrun/{folder}/*")]
