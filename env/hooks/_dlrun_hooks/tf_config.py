"""Tells dlrun whether the script has read TF_CONFIG. TensorFlow does that in Python, when a strategy is made."""

import atexit
import os
import sys

from .agent import tell

_variables = vars(os.environ)
_decode = _variables["decodevalue"]


def _watch(value: bytes) -> object:
    # A loop over all the variables is looking for others.
    if value is _variables["_data"].get(b"TF_CONFIG") and sys._getframe(2).f_code.co_name not in ("__iter__", "copy"):
        _variables["decodevalue"] = _decode
        tell("tf_config", "read")
    return _decode(value)


_variables["decodevalue"] = _watch
atexit.register(tell, "tf_config", "watched")
