"""dlrun's TCPStore beside PyTorch's own, which admits callers without a check."""

from pathlib import Path

from bench import measure
from bench.rows import WITH_TORCH, Row, Target, dlrun
from support import BUILD

RUSH = BUILD / "tests" / "store_rush"
TORCH_STORE = Path(__file__).with_name("torch_store.py")
PEER = "PyTorch's server"


# Both rows need the test cluster, whose hosts have no name server. PyTorch's server looks up each caller's name, which
# elsewhere can take minutes for them all.
def row(name, title, shape):
    contenders = [
        dlrun(*shape, RUSH, place="ssh"),
        dlrun(*shape, "--store=rank0", TORCH_STORE, RUSH, name=PEER, place="ssh", env=WITH_TORCH),
    ]
    return Row(
        name, title, measure.printed_number, contenders, repetitions=5, target=Target(1, times=PEER), warms_up=False
    )


ROWS = [
    row("store", "2,000 clients at once at the TCPStore", ["-n2"]),
    row("store-ssh", "The same from another host", ["-H", "n1,n2"]),
]
