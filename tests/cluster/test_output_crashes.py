"""The crash test of tests/e2e, across hosts that each have their own output directory."""

import shlex
from pathlib import Path

from support import DLRUN
from support.crash.campaign import POINTS, Campaign, children
from support.crash.oracle import Part
from support.remote import private_tmp


class TwoHosts:
    def __init__(self, cluster):
        self.machine = cluster
        self.out = Path("/tmp", cluster.directory.name)
        self._tmp = {host: private_tmp(cluster, host) for host in ["n1", "n2"]}
        self.parts = [
            Part(self._tmp[host] / self.out.name, ranks, host) for host, ranks in [("n1", [0]), ("n2", [1, 2])]
        ]

    def start(self, gate_variables, *argv):
        gated = shlex.join(["env", *(f"{name}={value}" for name, value in gate_variables.items()), str(DLRUN)])
        agent = self.machine.write("gated-dlrun", f'#!/bin/sh\nexec {gated} "$@"\n')
        variables = gate_variables | {"PYTHONPYCACHEPREFIX": self.machine.directory / "bytecode"}
        flags = ["-H", "n1:1,n2:2", "--remote-dlrun", agent, "--output-per-node"]
        return self.machine.start("dlrun", *flags, *argv, env=variables)

    def roles(self, job):
        processes = self.machine.processes()
        own = [process.pid for process in processes if process.name == "dlrun"]
        roles = {"front": [job.pid], "launcher": children([job.pid], processes)}
        remote = [
            process for process in processes if process.pid in own and job.pid not in (process.pid, process.parent)
        ]
        roles["guard"] = [process.pid for process in remote if process.parent not in own]
        roles["agent"] = children(roles["guard"], processes)
        roles["rank"] = children(roles["agent"], processes)
        return roles

    def survivors(self):
        return self.machine.processes()

    def scratch_folders(self):
        return [path for tmp in self._tmp.values() for path in tmp.glob("dlrun-" + "[0-9a-f]" * 16)]


def test_sigkill_while_each_node_saves_and_prunes_its_part(ssh_cluster):
    Campaign(TwoHosts(ssh_cluster), last=1, best=1, checksum=True).run(POINTS // 10)
