"""Runs a test's jobs with --preload, although it was written for plain starts."""

import os
import re
import sys
from pathlib import Path

from support.paths import ROOT

_STEPPING_STONE = ROOT / "tests" / "programs" / "python" / "become.py"
_OWN_CHOICE = {"--preload", "--dry-run", "--original-env", "--no-python", "--no_python"}

is_on = False


def with_preload(argv):
    """The command, changed if it is dlrun's and runs Python or a shell. A shell is reached through a forked Python."""
    words = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in argv]
    if not is_on or Path(words[0]).name != "dlrun" or _OWN_CHOICE & {word.partition("=")[0] for word in words}:
        return argv
    for index, word in enumerate(words):
        if word in ("sh", "bash", "/bin/sh"):
            return [argv[0], "--preload=json", *argv[1:index], sys.executable, _STEPPING_STONE, *argv[index:]]
        if word == "dlrun-out" or (word.endswith("python") and re.match("-[A-Z]*[EIS]", "".join(words[index + 1 :]))):
            break
        if word in ("python", "-m") or (word.endswith(".py") and not word.startswith("-")):
            return [argv[0], "--preload=json", *argv[1:]]
    return argv
