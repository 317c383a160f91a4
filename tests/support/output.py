"""Jobs that save checkpoints, and what they leave."""

import json
from pathlib import Path

# Each rank prints "resumed STEP", then saves one checkpoint for each argument: STEP, or STEP:LOSS.
SAVE = [
    "python",
    "-BSc",
    """
import dlrun, sys
job = dlrun.current()
if job.resume_from:
    assert (job.resume_from / f"shard{job.rank}").read_text() == job.resume_from.name
sys.stdout.write(f"resumed {job.resume_from and int(job.resume_from.name.split('-')[1])}\\n")
for step, _, loss in (word.partition(":") for word in sys.argv[1:]):
    with job.checkpoint(int(step), {"loss": float(loss)} if loss else None) as directory:
        (directory / f"shard{job.rank}").write_text(directory.name)
""",
]

TWO_NODES = ["-H", "a:1,b:1", "--via=local"]


def save(dlrun, *steps, flags=(), out="out", **options):
    """Runs SAVE on two pretend nodes."""
    __tracebackhide__ = True
    return dlrun.run(*TWO_NODES, "--output-dir", out, *flags, *SAVE, *steps, **options)


def steps(out):
    """Those of all folders that are named like checkpoints, whole or not."""
    return sorted(int(path.name.split("-")[1]) for path in Path(out).glob("checkpoints/step-*-" + "[0-9a-f]" * 8))


def folder(out, step):
    (found,) = Path(out).glob(f"checkpoints/step-{step:08}-*")
    return found


def manifest(out, step):
    return json.loads((folder(out, step) / "dlrun-manifest.json").read_text())


def user_files(out):
    """Everything outside .dlrun, with each file's content."""
    paths = [path for path in Path(out).rglob("*") if ".dlrun" not in path.relative_to(out).parts]
    return {str(path.relative_to(out)): path.read_bytes() if path.is_file() else None for path in paths}
