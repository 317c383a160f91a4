"""What the tests of libdlrun and dlrun-out share."""

import json
from dataclasses import dataclass

from support.command import Machine
from support.layouts import SIMULATED
from support.paths import BUILD

C_WORKER = BUILD / "tests" / "c_worker"
CPP_WORKER = BUILD / "tests" / "cpp_worker"
C_EXAMPLE = BUILD / "tests" / "checkpoint_example"


@dataclass(frozen=True)
class World:
    """Runs a worker with the output directory `out`: in a simulated job, or alone."""

    machine: Machine
    in_job: bool

    size = property(lambda self: SIMULATED.size if self.in_job else 1)
    nodes = property(lambda self: len(set(SIMULATED.hosts)) if self.in_job else 1)
    out = property(lambda self: self.machine.directory / "out")

    def run(self, *argv, env=None, **options):
        __tracebackhide__ = True
        if self.in_job:
            return self.machine.run("dlrun", "-q", *SIMULATED.flags, "--output-dir=out", *argv, env=env, **options)
        return self.machine.run(*argv, env={"DLRUN_OUTPUT_DIR": "out/", "RANK": 0} | (env or {}), **options)

    def shell(self, script, **options):
        __tracebackhide__ = True
        return self.run("sh", "-ec", script, **options)

    def files(self):
        """The content of each file that is not dlrun's own. Nothing may be left half published."""
        assert not list(self.out.glob(".dlrun/staging/*"))
        found = {str(path.relative_to(self.out)): path for path in self.out.rglob("*") if path.is_file()}
        return {name: path.read_bytes() for name, path in found.items() if not name.startswith((".", "checkpoints/"))}

    def manifests(self):
        """By step. Every checkpoint's folder must have one."""
        found = [json.loads((path / "dlrun-manifest.json").read_text()) for path in self.out.glob("checkpoints/*")]
        return {manifest["step"]: manifest for manifest in found}


def example_weights(ranks, steps):
    """The last lines of examples/checkpoint.c and checkpoint.sh after an unbroken run."""
    lines = []
    for rank in range(ranks):
        weight = rank + 1
        for step in range(1, steps + 1):
            weight = (weight * 31 + step) % 1000003
        lines.append(f"rank {rank}: step {steps}, weight {weight}")
    return lines
