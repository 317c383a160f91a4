"""Reads in the code that opens a file whether that file is meant for torch.save, which is called only later."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

_PACKERS = ("gzip", "bz2", "lzma")
_OPENERS = (__package__, "os", "pathlib", "fsspec", *_PACKERS)
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}


class Intent(NamedTuple):
    may_save: bool = False  # The function names `save`.
    saves: bool = False  # It calls torch.save before it uses the file in any other way.
    wraps: bool = False  # Or, for a descriptor: it makes a file of it at once, and names torch.save.


def is_opener(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _OPENERS


def is_packed() -> bool:
    return any(frame.f_globals.get("__name__") in _PACKERS for frame, _ in traceback.walk_stack(sys._getframe()))


def of_caller() -> Intent:
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_opener(frame))
    caller = next(callers, None)
    return _read(caller.f_code, caller.f_lasti) if caller and "save" in caller.f_code.co_names else Intent()


@functools.lru_cache(maxsize=64)
def _read(code: CodeType, offset: int) -> Intent:
    instructions = list(dis.get_instructions(code))
    rest = [it for it in instructions if it.offset > offset]
    end = next((at for at, it in enumerate(rest) if it.opname.startswith(("STORE_", "POP_TOP", "RETURN_"))), None)
    if end is None or not rest[end].opname.startswith("STORE_"):
        return Intent(may_save=True)
    variable, *later = _names_in(rest[end:])
    before_use = " ".join(itertools.takewhile(lambda name: name != variable, later))
    saves = " torch save " in f" {before_use} "
    if any(it.opname.startswith("CALL") for it in rest[:end]):  # As in file = os.fdopen(os.open(...)).
        wraps = saves and "open os open " in " ".join(_names_in(instructions))
    else:
        wraps = before_use.rpartition(" ")[2] in ("fdopen", "open") and "torch" in code.co_names
    return Intent(True, saves, wraps)


def _names_in(instructions: list[dis.Instruction]) -> Iterator[str]:
    for it in instructions:
        if it.opcode in _NAMING:
            yield from it.argval if isinstance(it.argval, tuple) else [it.argval]  # Python 3.13 joins instructions.
