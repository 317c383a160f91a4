"""What the fork server and a standby both do first."""

from __future__ import annotations

import os
import site


def find_agent(own_folder: str) -> tuple[int, str]:
    """Its process id and its address. This removes from the variables what has brought dlrun in."""
    agent_id, address, *_ = os.environ.pop("DLRUN_PRELOAD", "0:").split(":")
    _remove_entry("PYTHONPATH", own_folder)
    _remove_entry("LD_PRELOAD", "/libdlrun-preload.so")
    return int(agent_id), address


def _remove_entry(name: str, ending: str) -> None:
    entries = [entry for entry in os.environ.pop(name, ending).split(":") if not entry.endswith(ending)]
    if entries:
        os.environ[name] = ":".join(entries)


def customise() -> None:
    """What Python would have run here."""
    site.execsitecustomize()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()
