"""Clusters with real NFS and cgroups, for the tests that ./dev test-vm runs in an emulated machine."""

import pytest

from support.processes import IN_VM
from support.stops import PREEMPTION

collect_ignore_glob = [] if IN_VM else ["*"]

# Starting a cluster is slow here, so one serves for both NFS 4.2 and Slurm.
_OPTIONS = {"3": {}, "4.2": {"slurm": True, "proctrack": "cgroup", "slurm_conf": ["KillWait=30", *PREEMPTION]}}


@pytest.fixture(params=_OPTIONS, ids="nfs{}".format)
def nfs_cluster(request, shared_cluster):
    """head, n1 and n2 with their home directory on NFS 3, then on NFS 4.2. The test itself sees the server's disk."""
    return shared_cluster(2, nfs=request.param, **_OPTIONS[request.param])


@pytest.fixture
def cgroup_cluster(shared_cluster):
    """The same on NFS 4.2, with a Slurm that tracks jobs by cgroup and limits their devices and memory."""
    return shared_cluster(2, nfs="4.2", **_OPTIONS["4.2"])
