"""A host of the test cluster that alone has the code, and nodes that share no home."""

import re
from pathlib import Path

from support.remote import private_tmp

# Each node's home is in its own /tmp, under a name of its own. The bytes that ssh has carried go to HOST.log. A login
# waits for as long as there is a file hold-HOST.
SSH = """#!/bin/bash
host=${{*: -2:1}}
while [ -e {shared}/hold-$host ]; do sleep 0.02; done
exec ssh -v -E {shared}/$host.log "${{@:1:$#-1}}" "export HOME={private}/home-$host; ${{*: -1}}"
"""


class Laptop:
    """The code is in head's /tmp, which no node sees."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.private = Path("/tmp", cluster.directory.name)
        self.code = self.private / "code"
        self._ssh = cluster.write("ssh", SSH.format(shared=cluster.directory, private=self.private))
        cluster.run("mkdir", "-p", self.code)

    def on(self, host, path):
        return private_tmp(self.cluster, host) / path.relative_to("/tmp")

    def write(self, name, content):
        self.cluster.write(self.on("head", self.code / name), content)

    def start(self, *argv, env=None):
        variables = {"XDG_DATA_HOME": self.private / "data"} | (env or {})
        return self.cluster.start("dlrun", "--sync", ".", "--ssh", self._ssh, *argv, cwd=self.code, env=variables)

    def run(self, *argv, status=0, **options):
        job = self.start(*argv, **options)
        job.close_stdin()
        return job.wait(status)

    def copies(self, host):
        return self.private / f"home-{host}/.local/share/dlrun/sync"

    def copy(self, host):
        (main,) = [path for path in self.on(host, self.copies(host)).iterdir() if not path.suffix]
        return self.copies(host) / main.name

    def bytes_sent(self):
        """To each host that head has logged in to since the last call."""
        sent = {}
        for log in self.cluster.directory.glob("n?.log"):
            sent[log.stem] = sum(map(int, re.findall(r"Transferred: sent (\d+)", log.read_text())))
            log.unlink()
        return sent
