"""What the end-to-end and cluster tests share. The fixtures are in conftest.py."""

from support.command import Command, Machine
from support.paths import BUILD, DLRUN, EXAMPLES, ROOT
from support.processes import Process, is_alive, wait_until

__all__ = ["BUILD", "DLRUN", "EXAMPLES", "ROOT", "Command", "Machine", "Process", "is_alive", "wait_until"]
