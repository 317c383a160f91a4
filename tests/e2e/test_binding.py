"""Cores, memory nodes and NICs: planned for described machines, and applied to real workers."""

import json
import os

import pytest

from support import DLRUN
from support.gpus import WORKER, Driver, Gpu, column, placements, split_machine, two_real_cpus
from support.layouts import NO_GPUS
from support.topologies import Socket, Switch, as_xml, describe, server

OWN_CPUS = sorted(os.sched_getaffinity(0))
DISTANT = "distant ones"


def plan(dlrun, *flags, env):
    """The ranks, and what dlrun said."""
    done = dlrun.run("--dry-run", "--json", *flags, "true", env=env)
    return json.loads(done.stdout)["ranks"], done.stderr


def threads(*cores):
    """The CPUs of these cores of server()."""
    return sorted([*cores, *(core + 16 for core in cores)])


def test_the_table(dlrun):
    done = dlrun.run("--dry-run", "-H", "n1", "--via=local", "true", env=describe(dlrun, server()))
    assert done.stdout.splitlines()[1:] == [
        "RANK  LOCAL  NODE  HOST  VIA    GPU  NUMA  CPUS         NIC",
        "0     0      0     n1    local  0    0     0-3,16-19    mlx5_0",
        "1     1      0     n1    local  1    0     4-7,20-23    mlx5_0",
        "2     2      0     n1    local  2    1     8-11,24-27   mlx5_1",
        "3     3      0     n1    local  3    1     12-15,28-31  mlx5_1",
    ]
    assert done.stderr == ""


def test_sixteen_gpus_on_each_of_two_hosts(dlrun):
    ranks, said = plan(dlrun, "-H", "a,b", env=describe(dlrun, server(cores=56, gpus=16, nics=8)))
    assert (len(ranks), said) == (32, "")
    for rank in ranks:
        index = rank["local_rank"]
        assert rank["cpus"] == [first + 7 * index + core for first in (0, 112) for core in range(7)]
        assert (rank["gpu"], rank["numa_node"], rank["nic"]) == (str(index), index // 8, f"mlx5_{index // 2}")
        assert rank["env"]["DLRUN_NIC"] == rank["nic"]


@pytest.mark.parametrize(
    ("mask", "granted", "cores", "numa_nodes", "distant"),
    [
        ("3,0", range(16), [range(12, 16), range(4)], [1, 0], False),
        ("0,1", range(16), [range(4), range(4, 8)], [0, 0], False),
        ("1,2", [2, 3, 12, 13], [[2, 3], [12, 13]], [0, 1], False),
        ("0,1", range(5), [[0, 1], [2, 3]], [0, 0], False),
        ("2,3", range(4), [[0, 1], [2, 3]], [0, 0], True),
        ("0,2", [0, 1, 2, 3, 4, 8], [[0, 1, 2], [3, 4, 8]], [0, 1], True),
    ],
    ids=["reversed", "one-side", "restricted", "remainder", "wrong-side", "lopsided"],
)
def test_shares_of_a_grant(dlrun, mask, granted, cores, numa_nodes, distant):
    env = describe(dlrun, server(), allowed=threads(*granted)) | {"CUDA_VISIBLE_DEVICES": mask}
    ranks, said = plan(dlrun, "-H", "a,b", env=env)
    assert column(ranks, "cpus") == [threads(*share) for share in cores] * 2
    assert column(ranks, "numa_node") == numa_nodes * 2
    assert said.count(DISTANT) == distant


def test_a_grant_of_one_thread_of_each_core(dlrun):
    ranks, _ = plan(dlrun, env=describe(dlrun, server(), allowed=range(16, 32)))
    assert column(ranks, "cpus") == [list(range(first, first + 4)) for first in range(16, 32, 4)]


@pytest.mark.parametrize(
    ("mode", "cpus"), [("numa", [threads(*range(8))] * 2 + [threads(*range(8, 16))] * 2), ("none", [None] * 4)]
)
def test_other_ways_to_bind(dlrun, mode, cpus):
    ranks, _ = plan(dlrun, "--cpu-bind", mode, env=describe(dlrun, server()))
    assert column(ranks, "cpus") == cpus
    assert column(ranks, "nic") == ["mlx5_0", "mlx5_0", "mlx5_1", "mlx5_1"]


@pytest.mark.parametrize(
    ("near", "far", "chosen"),
    [
        (["mlx5_0", "mlx5_1"], ["mlx5_2"], ["mlx5_0", "mlx5_1", "mlx5_2"]),
        (["mlx5_0:down", "eth0"], ["mlx5_1"], ["mlx5_1"] * 3),
        (["eth0"], ["eth1"], ["eth0", "eth0", "eth1"]),
        ([], [], [None] * 3),
    ],
    ids=["turns", "port-down", "no-rdma", "none"],
)
def test_the_nearest_nic(dlrun, near, far, chosen):
    sockets = [Socket(0, [[0], [1]], [Switch([0x10, 0x18], near)]), Socket(1, [[2]], [Switch([0x20], far)])]
    assert column(plan(dlrun, env=describe(dlrun, sockets))[0], "nic") == chosen


@pytest.mark.parametrize(
    "content", [None, "", "not XML", as_xml(server())[:2000]], ids=["missing", "empty", "text", "cut"]
)
def test_a_topology_that_cannot_be_read(dlrun, content):
    if content is not None:
        dlrun.write("node.xml", content)
    env = Driver(dlrun, [Gpu(0x10), Gpu(0x20)]).env | {"HWLOC_XMLFILE": "node.xml"}
    assert "cannot read HWLOC_XMLFILE, 'node.xml'" in dlrun.run("--dry-run", "true", env=env, status=125).stderr
    done = dlrun.run(*WORKER, env=env)
    assert done.stderr.count("HWLOC_XMLFILE") == 1
    assert column(placements(done), "cpus") == [OWN_CPUS] * 2


@pytest.fixture
def two_gpus(dlrun):
    """Variables under which this machine has two sockets, with a CPU and a GPU each."""
    return Driver(dlrun, [Gpu(0x10), Gpu(0x20)]).env | describe(dlrun, split_machine()) | {"HWLOC_THISSYSTEM": 1}


def test_workers_get_what_the_dry_run_says(dlrun, two_gpus):
    env = two_gpus | {"CUDA_VISIBLE_DEVICES": "1,0"}
    foreseen, _ = plan(dlrun, env=env)
    ranks = placements(dlrun.run(*WORKER, env=env))
    assert column(ranks, "cpus") == column(foreseen, "cpus") == [[cpu] for cpu in reversed(two_real_cpus())]
    assert column(ranks, "DLRUN_NIC") == column(foreseen, "nic") == ["mlx5_1", "mlx5_0"]
    assert column(ranks, "policy") == ["default", "prefer:0"]  # The kernel has no other node to prefer.
    assert "HWLOC_PLUGINS_BLACKLIST" not in ranks[0]["env"]


@pytest.mark.parametrize("mode", ["gpu", "numa"])
def test_binding_on_this_machine_as_it_is(dlrun, mode):
    flags = ["-n2", "--cpu-bind", mode]
    foreseen, _ = plan(dlrun, *flags, env=NO_GPUS)
    ranks = placements(dlrun.run(*flags, *WORKER, env=NO_GPUS))
    assert column(ranks, "cpus") == [rank["cpus"] or OWN_CPUS for rank in foreseen]
    assert column(ranks, "policy") == [
        f"prefer:{rank['numa_node']}" if rank["cpus"] else "default" for rank in foreseen
    ]


def test_cpu_bind_none_leaves_workers_alone(dlrun, two_gpus):
    ranks = placements(dlrun.run("--cpu-bind=none", *WORKER, env=two_gpus))
    assert [(rank["cpus"], rank["policy"]) for rank in ranks] == [(OWN_CPUS, "default")] * 2


@pytest.mark.parametrize(
    ("flag", "masks", "devices", "local_ranks"),
    [
        ("--gpu-bind=all", ["1,0", "1,0"], "01", "01"),
        ("--gpu-bind=one", ["1", "0"], "00", "01"),
        ("--virtual-local-rank", ["1", "0"], "00", "00"),
    ],
)
def test_what_a_worker_sees(dlrun, two_gpus, flag, masks, devices, local_ranks):
    ranks = placements(dlrun.run(flag, *WORKER, env=two_gpus | {"CUDA_VISIBLE_DEVICES": "1,0"}))
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == masks
    assert column(ranks, "DLRUN_DEVICE") == list(devices)
    assert column(ranks, "LOCAL_RANK") == list(local_ranks)
    assert column(ranks, "bus") == [0x20, 0x10]


@pytest.mark.parametrize(
    ("flags", "variables"), [([], {"DLRUN_NIC": "mine"}), (["-x", "DLRUN_NIC=mine"], {})], ids=["inherited", "exported"]
)
def test_the_users_nic_wins(dlrun, two_gpus, flags, variables):
    env = two_gpus | variables
    assert column(placements(dlrun.run(*flags, *WORKER, env=env)), "DLRUN_NIC") == ["mine"] * 2
    assert column(plan(dlrun, *flags, env=env)[0], "nic") == ["mine"] * 2


def test_taskset_wins(machine, two_gpus):
    far = two_real_cpus()[1]
    words = ["taskset", "-c", far, DLRUN, "-g1"]
    done = machine.run(*words, *WORKER, env=two_gpus)
    assert column(placements(done), "cpus") == [[far]]
    assert done.stderr.count(DISTANT) == 1
    assert json.loads(machine.run(*words, "--dry-run", "--json", "true", env=two_gpus).stdout)["ranks"][0]["cpus"] == [
        far
    ]


def test_the_users_memory_policy_wins(machine, two_gpus):
    ranks = placements(machine.run("numactl", "--interleave=0", DLRUN, *WORKER, env=two_gpus))
    assert column(ranks, "policy") == ["interleave:0"] * 2
    assert column(ranks, "cpus") == [[cpu] for cpu in two_real_cpus()]
