"""Where things are. ./dev sets the variables; the defaults are its own."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
BUILD = Path(os.environ.get("DLRUN_BUILD_DIR", ROOT / "build")).resolve()
DLRUN = BUILD / "bin" / "dlrun"

CACHE = Path(os.environ.get("DLRUN_CACHE_DIR", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "dlrun")))
TORCH_PREFIX = (CACHE / os.environ.get("DLRUN_TORCH", "torch")).resolve()
LIGHTNING_PREFIX = (CACHE / "lightning").resolve()
WHEELHOUSE = (CACHE / "backends" / "wheels").resolve()
USER_TOOLS = (CACHE / "user-tools").resolve()  # conda, Lmod and py-spy.
FRAMEWORK_PREFIXES = {
    name: (CACHE / name).resolve()
    for name in [
        "frameworks",
        "mpich",
        "transformers",
        "old-transformers",
        "deepspeed",
        "tensorflow",
        "horovod",
        "horovod-gloo",
        "ft-launcher",
    ]
}

# PATH in every test, here and on a cluster's hosts: `dlrun` is the build's, `python` is the one that runs the tests.
SEARCH_PATH = f"{DLRUN.parent}:{Path(sys.executable).parent.resolve()}:/usr/local/bin:/usr/bin:/bin"
