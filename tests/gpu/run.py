"""./dev test-gpu: checks dlrun on this machine's real GPUs. It needs Python 3.9, and installs nothing.

The exit status is 1 if a part failed, 77 if none could run, else 0.
"""

import argparse
import collections
import os
import sys
import tempfile
import textwrap
from pathlib import Path

import collectives
import faults
import placement
import programs
import recovery
from rig import ROOT, Failed, NotRun, Rig, probe

NOTHING_RAN = 77


def judge(part, rig):
    try:
        return "passed", part(rig)
    except NotRun as reason:
        return "not run", str(reason)
    except Failed as failure:
        return "FAILED", str(failure)
    except Exception as surprise:  # Time on such a machine is scarce, so the other parts still run.
        return "FAILED", repr(surprise)


def main():
    parser = argparse.ArgumentParser(prog="./dev test-gpu", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the parts whose name has one of these")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--allreduce", type=Path, help="another build of examples/allreduce")
    parser.add_argument("--mebibytes", type=int, default=64, help="the size of its buffer")
    parser.add_argument(
        "--samples", type=Path, default=Path("gpu-samples"), help="where to keep NVML's and RAS's replies"
    )
    parser.add_argument("--with-nccl", default=Path(__file__).with_name("with_nccl.py"), help=argparse.SUPPRESS)
    parser.add_argument("--pci-devices", type=Path, default=Path("/sys/bus/pci/devices"), help=argparse.SUPPRESS)
    parser.add_argument("--backend", default="nccl", help=argparse.SUPPRESS)
    options = parser.parse_args()
    parts = placement.PARTS | programs.PARTS | recovery.PARTS | faults.PARTS | collectives.PARTS
    names = [name for name in parts if not options.words or any(word.lower() in name.lower() for word in options.words)]
    if not names:
        parser.error("no part has such a name; they are: " + "; ".join(parts))

    found = probe()
    if not found["devices"]:
        print(
            f"This machine has no GPU that CUDA can use, so nothing was tested ({found.get('problem', 'no device')})."
        )
        return NOTHING_RAN
    for device in found["devices"]:
        print(f"GPU-{device['uuid']} at {device['address']}")

    rig, counts = Rig(options), collections.Counter()
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state  # These jobs are not to be listed among the user's.
        for name in names:
            verdict, detail = judge(parts[name], rig)
            counts[verdict] += 1
            print(f"{verdict:8}{name}: {textwrap.indent(detail, ' ' * 10).strip()}", flush=True)
    print(f"{counts['passed']} passed, {counts['FAILED']} failed, {counts['not run']} not run")
    return 1 if counts["FAILED"] else 0 if counts["passed"] else NOTHING_RAN


if __name__ == "__main__":
    sys.exit(main())
