"""Reads the man pages and --help."""

import re

from support.paths import ROOT


def man_section(program, title):
    """Its mdoc source."""
    page = (ROOT / "man" / f"{program}.1").read_text()
    return re.search(rf"^\.Sh {title}\n(.*?)(?=^\.Sh |\Z)", page, re.M | re.S)[1]


def man_flags(source):
    """The flags that mdoc source names, as they are typed."""
    return {"-" + name.replace("\\", "") for name in re.findall(r"\bFl ((?:\\-)?\w[\w-]*)", source)}


def help_options(text):
    """The lines of a help text by the names of their options."""
    lines = re.finditer(r"^  (-[\w-]+(?:, -[\w-]+)*).*", text, re.M)
    return {name: line[0] for line in lines for name in line[1].split(", ")}


def help_commands(text):
    """The usage of each command of dlrun-out or dlrun-ctl."""
    return dict(re.findall(r"^  (?!dlrun)([a-z][a-z-]*)(.*)", text, re.M))
