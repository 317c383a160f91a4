"""Usage: tidy.py BUILD FILE...

Runs clang-tidy on the files, in the batches of batches.py. They are joined as text rather than included, since some
diagnostics are given only for the main file.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from batches import ROOT, Source, make_batches

CONFIGURATION = ROOT / ".clang-tidy"


def read_flags(build: Path) -> dict[Path, list[str]]:
    """Each file's compiler and flags, without those that only shape the object."""
    unwanted = re.compile(r" (-o \S+|-c \S+$|-fPI[CE]|-D\w+_EXPORTS)")
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]).resolve(): shlex.split(unwanted.sub("", entry["command"])) for entry in entries}


def run_clang_tidy(*arguments: str | Path) -> str:
    """The findings; empty only if there are none."""
    command = ["clang-tidy", "--quiet", f"--config-file={CONFIGURATION}", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode == 0:
        return ""
    return (
        re.sub(r"(?m)^(.* generated|Error while processing .*)\.\n", "", done.stdout)
        or f"{shlex.join(command)}: status {done.returncode}\n"
    )


def check(batch: list[Source], database: Path) -> str:
    if len(batch) <= 1:
        return "".join(run_clang_tidy("-p", database, source.path) for source in batch)

    texts = [source.movable_text() for source in batch]
    origins = [
        (source, line + 1) for source, text in zip(batch, texts, strict=True) for line in range(text.count("\n"))
    ]
    folders = dict.fromkeys(folder for source in batch for folder in source.folders)
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=database) as joined:
        joined.write("".join(texts))
        joined.flush()
        findings = run_clang_tidy(joined.name, "--", *batch[0].flags[1:], *folders)
    place = re.compile(re.escape(joined.name) + r":(\d+)")

    # The joining may be to blame for an error or a shadowed name, so those files are tried apart.
    if re.search(r"\[clang-diagnostic-(error|shadow)", findings):
        named = {origins[int(line) - 1][0] for line in place.findall(findings)}
        rest = [source for source in batch if source not in named]
        half = len(batch) // 2
        parts = [rest, *([source] for source in named)] if named else [batch[:half], batch[half:]]
        again = "".join(check(part, database) for part in parts)
        if not again:
            reason = next(line for line in findings.splitlines() if "[clang-diagnostic-" in line)
            print("tidy: harmless but slow: these files clash with others:", *(one.path.name for one in named), reason)
        return again

    def original(found: re.Match[str]) -> str:
        source, line = origins[int(found[1]) - 1]
        return f"{source.path}:{line}"

    return place.sub(original, findings)


def main(build: str, *names: str) -> int:
    flags = read_flags(Path(build))
    paths = [Path(name).resolve() for name in names]
    batches = make_batches(Source(path, flags.get(path)) for path in paths)
    status = 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        # From this, clang-tidy also guesses the flags for a header.
        entries = [{"directory": build, "file": str(path), "arguments": [*flags[path], str(path)]} for path in flags]
        Path(folder, "compile_commands.json").write_text(json.dumps(entries))
        for findings in pool.map(lambda batch: check(batch, Path(folder)), batches):
            print(findings, end="", flush=True)
            status |= bool(findings)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
