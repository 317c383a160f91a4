"""Usage: tidy.py BUILD FILE...

Runs clang-tidy on the files, many at a time. Alone, a file spends most of its time in the standard library's headers.

Files are joined as text rather than included, since some diagnostics are given only for the main file. Two files share
a batch only if neither mentions a name that is private to the other, so each means what it does alone.
"""

import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIGURATION = ROOT / ".clang-tidy"
HEADER_FOLDERS = [ROOT / "src", ROOT / "env", ROOT / "launcher"]
LARGEST_BATCH = 40

COMMENT_OR_LITERAL = re.compile(r"""//.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""")
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
UNQUALIFIED_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!\w::)[A-Za-z_]\w*")
# clang-format leaves what a namespace holds unindented.
DEFINED_TYPE = re.compile(r"^(?:struct|class|enum(?: class)?|using) (?:\w+::)*(\w+)", re.MULTILINE)
DEFINED_NAME = re.compile(
    rf"{DEFINED_TYPE.pattern}|^(?!template|namespace)[\w\[].*?[ *&](\w+)(?:[({{\[;]| =)", re.MULTILINE
)
INCLUDE = re.compile(r'^#include "(.*)"', re.MULTILINE)
LEAKS_INTO_LATER_FILES = re.compile(r"^#\s*(define|undef|pragma)\b|^int main\(", re.MULTILINE)


@functools.cache
def included_types(path: Path) -> frozenset[str]:
    """The types in the project's headers that the file includes, directly or not."""
    types: set[str] = set()
    for name in INCLUDE.findall(path.read_text()):
        for header in (folder / name for folder in [path.parent, *HEADER_FOLDERS]):
            if header.exists():
                types.update(DEFINED_TYPE.findall(header.read_text()), included_types(header))
    return frozenset(types)


class Source:
    def __init__(self, path: Path, flags: list[str] | None):
        self.path = path
        self.text = path.read_text()
        self.folders = [flag for flag in flags or [] if flag.startswith("-I")]
        self.flags = [flag for flag in flags or [] if not flag.startswith("-I")]
        self.stands_alone = not flags or path.suffix != ".cpp" or bool(LEAKS_INTO_LATER_FILES.search(self.text))
        self.names = set(UNQUALIFIED_NAME.findall(COMMENT_OR_LITERAL.sub("", self.text))) | included_types(path)
        private = COMMENT_OR_LITERAL.sub("", "\n".join(UNNAMED_NAMESPACE.findall(self.text)))
        self.private_names = {kind or thing for kind, thing in DEFINED_NAME.findall(private)}

    def goes_with(self, other: "Source") -> bool:
        return (
            not (self.stands_alone or other.stands_alone)
            and self.flags == other.flags
            and self.private_names.isdisjoint(other.names)
            and other.private_names.isdisjoint(self.names)
        )

    def movable_text(self) -> str:
        """The text, with full paths for the headers that lie beside it."""

        def anchored(include: re.Match[str]) -> str:
            beside = self.path.parent / include[1]
            return f'#include "{beside}"' if beside.exists() else include[0]

        return INCLUDE.sub(anchored, self.text) + "\n"


def read_flags(build: Path) -> dict[Path, list[str]]:
    """Each file's compiler and flags, without those that only shape the object."""
    unwanted = re.compile(r" (-o \S+|-c \S+$|-fPI[CE]|-D\w+_EXPORTS)")
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]).resolve(): shlex.split(unwanted.sub("", entry["command"])) for entry in entries}


def make_batches(sources: Iterable[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sources:
        for batch in batches:
            if len(batch) < LARGEST_BATCH and all(map(source.goes_with, batch)):
                batch.append(source)
                break
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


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
