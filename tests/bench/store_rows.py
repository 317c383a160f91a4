"""dlrun's TCPStore beside PyTorch's own, which admits callers without a check."""

from pathlib import Path

from bench import measure
from bench.rows import WITH_TORCH, Row, Target, dlrun
from support import BUILD

RUSH = BUILD / "tests" / "store_rush"
TORCH_STORE = Path(__file__).with_name("torch_store.py")
PEER = "PyTorch's server"


def row(name, title, shape, place):
    contenders = [
        dlrun(*shape, RUSH, place=place),
        dlrun(*shape, "--store=rank0", TORCH_STORE, RUSH, name=PEER, place=place, env=WITH_TORCH),
    ]
    return Row(name, title, measure.printed_number, contenders, repetitions=9, target=Target(1, times=PEER))


ROWS = [
    row("store", "2,000 clients at once at the TCPStore", ["-n2"], "one node"),
    row("store-ssh", "The same from another host", ["-H", "n1,n2"], "ssh"),
]
