"""Hands a command line meant for one of PyTorch's launcher modules to the dlrun program."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

_NOT_FOUND = 127


def become_dlrun(*flags: str) -> NoReturn:
    """Replace this process, so that signals and the exit status need no relay."""
    # This package is in PREFIX/share/dlrun/python or PREFIX/lib/pythonX.Y/site-packages, which are equally deep.
    beside = os.path.normpath(Path(__file__).resolve().parent / "../../../../bin")
    program = shutil.which("dlrun", path=beside) or shutil.which("dlrun")
    if program is None:
        sys.stderr.write(
            "dlrun: the dlrun program is not on PATH\n"
            "dlrun: hint: the Python package holds only the client; install dlrun itself, or add it to PATH\n"
        )
        sys.exit(_NOT_FOUND)
    # Python ignores these two, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, f"--python={sys.executable}", *flags, *sys.argv[1:]])
