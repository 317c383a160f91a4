"""Machines described in hwloc's XML, for HWLOC_XMLFILE."""

import itertools
from dataclasses import dataclass, field

NVIDIA, AMD = "0302 [10de:20b0]", "0380 [1002:740f]"


@dataclass
class Switch:
    """A PCI switch. The GPUs are bus numbers. A NIC called mlx* is RDMA, and "mlx5_0:down" has no link."""

    gpus: list[int]
    nics: list[str] = field(default_factory=list)


@dataclass
class Socket:
    """A package with one NUMA node. A core is the list of its CPUs."""

    numa_node: int
    cores: list[list[int]]
    switches: list[Switch]


def server(cores=8, gpus=4, nics=2):
    """Two sockets with `cores` each and SMT, numbered as Linux does. The GPUs are on buses 0x10, 0x18 and so on."""
    buses = iter(range(0x10, 0x100, 8))
    switches = [Switch(list(itertools.islice(buses, gpus // nics)), [f"mlx5_{index}"]) for index in range(nics)]
    return [
        Socket(
            side,
            [[core, core + 2 * cores] for core in range(side * cores, (side + 1) * cores)],
            switches[side * nics // 2 : (side + 1) * nics // 2],
        )
        for side in range(2)
    ]


def as_xml(sockets, allowed=None, kind=NVIDIA):
    """`allowed` is the CPUs that a scheduler's cgroup left."""
    serial = itertools.count(1)

    def element(type, *children, **attributes):
        text = " ".join(f'{name}="{value}"' for name, value in attributes.items())
        return f'<object type="{type}" gp_index="{next(serial)}" {text}>\n{"".join(children)}</object>\n'

    def holder(type, index, cpus, nodes, *children, **attributes):
        sets = {"cpuset": _bitmap(cpus), "nodeset": _bitmap(nodes)}
        complete = {f"complete_{name}": value for name, value in sets.items()}
        return element(type, *children, os_index=index, **sets, **complete, **attributes)

    def pci(bus, kind, *children):
        return element("PCIDev", *children, pci_busid=f"0000:{bus:02x}:00.0", pci_type=f"{kind} [0000:0000] 00")

    def nic(bus, description):
        name, _, down = description.partition(":")
        if not name.startswith("mlx"):
            return pci(bus, "0200 [8086:1521]", element("OSDev", name=name, osdev_type=2))
        state = f'<info name="Port1State" value="{1 if down else 4}"/>\n'
        return pci(bus, "0207 [15b3:101b]", element("OSDev", state, name=name, osdev_type=3))

    def switch(one):
        first, last = one.gpus[0], one.gpus[-1]
        devices = [pci(bus, kind) for bus in one.gpus] + [nic(*pair) for pair in enumerate(one.nics, last + 1)]
        span = f"0000:[{first:02x}-{last + len(one.nics):02x}]"
        return element("Bridge", *devices, bridge_type="0-1", depth=0, bridge_pci=span)

    def package(index, socket):
        cpus, nodes = sum(socket.cores, []), [socket.numa_node]  # noqa: RUF017
        cores = [
            holder("Core", core[0], core, nodes, *[holder("PU", cpu, [cpu], nodes) for cpu in core])
            for core in socket.cores
        ]
        memory = holder("NUMANode", socket.numa_node, cpus, nodes)
        return holder("Package", index, cpus, nodes, memory, *cores, *map(switch, socket.switches))

    cpus = [cpu for socket in sockets for core in socket.cores for cpu in core]
    nodes = [socket.numa_node for socket in sockets]
    packages = itertools.starmap(package, enumerate(sockets))
    limits = {"allowed_cpuset": _bitmap(allowed or cpus), "allowed_nodeset": _bitmap(nodes)}
    machine = holder("Machine", 0, cpus, nodes, *packages, **limits)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<topology version="2.0">\n{machine}</topology>\n'


def describe(machine, sockets, **options):
    """Writes the file, and returns the variables that make hwloc read it."""
    return {"HWLOC_XMLFILE": machine.write("node.xml", as_xml(sockets, **options))}


def _bitmap(numbers):
    bits = sum(1 << number for number in set(numbers))
    return ",".join(f"0x{bits >> 32 * word & 0xFFFFFFFF:08x}" for word in range(max(numbers) // 32, -1, -1))
