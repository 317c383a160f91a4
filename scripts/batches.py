"""Usage: batches.py FOLDER...

Decides which C++ files may be read as one. Alone, a file spends most of its time in the headers that it includes.
Two files share a batch only if neither mentions a name that is private to the other, so each means what it does alone.

As a program, it prints the batches of each folder at or below those given, one a line, as CMake lists.
"""

import functools
import re
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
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


def main(*tops: str) -> None:
    for folder in sorted({path.parent for top in tops for path in Path(top).rglob("*.cpp")}):
        for batch in make_batches(Source(path, ["c++"]) for path in sorted(folder.glob("*.cpp"))):
            print(*(source.path for source in batch), sep=";")


if __name__ == "__main__":
    main(*sys.argv[1:])
