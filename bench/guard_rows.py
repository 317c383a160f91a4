"""What the write guards add to reading. Rank 1 measures, so it is never the writer."""

import os
import shutil
from pathlib import Path

from bench import measure
from bench.rows import WITH_TORCH, Row, Target, dlrun
from support import BUILD

OPEN_LOOP = BUILD / "tests" / "open_loop"
SMALL_FILES = Path(__file__).with_name("small_files.py")
IMAGES = [f"images/class-{index % 10}/image-{index}.raw" for index in range(512)]
WRITERS_FILES = [f"out/step-{index}.pt" for index in range(50)]

# The one without a guard shows the method's own error.
GUARDS = {
    "`--writer-only`": ["--writer-only=out", "--writer-only=*.tmp"],
    "`--audit-writes`": ["--audit-writes"],
    "no guard": [],
}


def added(place, contender):
    if not (place.directory / "images").exists():
        for name in [*IMAGES, *WRITERS_FILES]:
            place.write(name, b"\0" + os.urandom(32 * 32 * 3 - 1))
    figure = measure.printed_number(place, contender)
    diverted = place.directory / ".dlrun" / "diverted"
    assert diverted.exists() == ("--writer-only=out" in contender.argv), "writes are diverted with --writer-only alone"
    shutil.rmtree(diverted, ignore_errors=True)
    return figure


def call_row(call, title, target=None):
    def calling(guard, kind, prefix, paths):
        worker = ["sh", "-c", f'exec "$0" {call} ' + " ".join(prefix + path for path in paths), OPEN_LOOP]
        return dlrun("-n2", *GUARDS[guard], *worker, name=f"{guard}, {kind}")

    kinds = {"absolute": '"$PWD"/', "relative": ""}
    contenders = [calling(guard, kind, prefix, IMAGES[:50]) for guard in GUARDS for kind, prefix in kinds.items()]
    contenders.insert(2, calling("`--writer-only`", "the writer's files", "", WRITERS_FILES))
    return Row(f"guard-{call}", title, added, contenders, unit="us", target=target)


ROWS = [
    call_row("open", "Added to a read-only `open`", Target(1)),
    call_row("fopen", "Added to a read-only `fopen`"),
    call_row("stat", "Added to a `stat`"),
    Row(
        "guard-train",
        "Added to a PyTorch epoch over small files",
        added,
        [dlrun("-n2", *flags, SMALL_FILES, "images", name=guard, env=WITH_TORCH) for guard, flags in GUARDS.items()],
        unit="%",
        target=Target(2),
    ),
]
