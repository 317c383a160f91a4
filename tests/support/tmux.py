"""A shell in a real terminal emulator."""

import re

from support.processes import wait_until


class Tmux:
    """Use it in `with`. Its server is a command of the test, with a socket in the test's folder."""

    def __init__(self, machine, width, height):
        self._machine = machine
        self._server = machine.start("tmux", "-u", "-S", "tmux", "-f", "/dev/null", "-D")
        wait_until((machine.directory / "tmux").exists, "tmux to listen")
        self._tell("new-session", "-d", "-x", width, "-y", height, "env", "PS1=$ ", "bash", "--norc", "--noediting")
        self.wait_for(r"^\$")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tell("kill-server")
        self._server.wait()

    @property
    def screen(self):
        return self._tell("capture-pane", "-p")

    def show(self, form):
        """Expands one of tmux's formats."""
        return self._tell("display-message", "-p", form).strip()

    def press(self, *keys):
        self._tell("send-keys", *keys)

    def enter(self, line):
        self.press(line, "Enter")

    def resize(self, width, height):
        self._tell("resize-window", "-x", width, "-y", height)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.screen, re.M), lambda: f"{pattern!r} in:\n{self.screen}")

    def _tell(self, *words):
        return self._machine.run("tmux", "-u", "-S", "tmux", *words).stdout
