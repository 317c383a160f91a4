"""A double of what examples/cupy_allreduce.py uses of CuPy. Every element of an array has the same value."""

from types import SimpleNamespace

from cupy import cuda  # noqa: F401

int64 = "int64"


class full:
    def __init__(self, count, value, dtype):
        self.value = value
        self.data = SimpleNamespace(ptr=self)

    def __eq__(self, other):
        return SimpleNamespace(all=lambda: self.value == other)
