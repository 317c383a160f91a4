"""dlrun's plan against what CUDA and the kernel tell the workers."""

import os

from rig import Failed, NotRun, expect, probe

MASK = "CUDA_VISIBLE_DEVICES"


def uuids(report):
    return [device["uuid"] for device in report["devices"]]


def discovery(rig, *flags, make_mask=None):
    """`make_mask` gets the granted GPUs' ids and UUIDs, so that no mask reaches outside the grant."""
    ids = [str(rank["gpu"]) for rank in rig.plan()]
    under_mig = ids[0].startswith("MIG-")
    if under_mig and make_mask:
        raise NotRun("the masks are for whole GPUs, and these are MIG instances")
    env = {MASK: make_mask(ids, uuids(probe()))} if make_mask else {}
    # One process sees only one MIG instance.
    wanted = [uuids(probe({MASK: name}))[0] for name in ids] if under_mig else uuids(probe(env))
    plan, workers = rig.plan(*flags, env=env), rig.workers(*flags, env=env)
    expect("the ranks' GPUs", [worker["own"]["uuid"] for worker in workers], wanted)
    expect("DLRUN_GPU", [worker["DLRUN_GPU"] for worker in workers], [rank["gpu"] for rank in plan])
    for worker, own in zip(workers, wanted):  # noqa: B905 - strict= needs Python 3.10.
        expect(f"what rank {worker['RANK']} sees", uuids(worker), [own] if flags or under_mig else wanted)
        named = probe({MASK: worker["DLRUN_GPU"]})
        expect(f"the GPU that DLRUN_GPU={worker['DLRUN_GPU']} names", uuids(named), [own])
    return f"{len(wanted)} as CUDA has them"


def empty_mask(rig):
    expect("what CUDA sees", uuids(probe({MASK: ""})), [])
    expect("the status of dlrun -g1", rig.dlrun("-g1", "true", env={MASK: ""}, check=False).returncode, 125)
    return "-g1 is refused"


def bound_workers(rig):
    plan = rig.plan()
    if not plan[0]["cpus"]:
        raise NotRun("dlrun binds no rank here. " + rig.dlrun("-v", "true").stderr.strip()[-300:])
    return plan, rig.workers()


def affinity(rig):
    plan, workers = bound_workers(rig)
    expect("the ranks' CPUs", [worker["cpus"] for worker in workers], [rank["cpus"] for rank in plan])
    used = [cpu for worker in workers for cpu in worker["cpus"]]
    expect("CPUs of two ranks", sorted({cpu for cpu in used if used.count(cpu) > 1}), [])
    expect("CPUs outside the grant", sorted(set(used) - os.sched_getaffinity(0)), [])
    return f"{len(workers[0]['cpus'])} CPUs a rank"


def cpus_near(rig, device):
    path = rig.options.pci_devices / device["address"] / "local_cpulist"
    try:
        ranges = [part.split("-") for part in path.read_text().strip().split(",") if part]
    except OSError as problem:
        raise NotRun(f"the kernel does not say where the GPU is: {problem}") from None
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)} & os.sched_getaffinity(0)


def nearness(rig):
    _, workers = bound_workers(rig)
    near = [cpus_near(rig, worker["own"]) for worker in workers]
    if all(cpus == os.sched_getaffinity(0) for cpus in near):
        raise NotRun("every granted CPU is equally near every GPU, so no binding could be wrong")
    judged = 0
    for rank, worker in enumerate(workers):
        needed = sum(len(other["cpus"]) for index, other in enumerate(workers) if near[index] == near[rank])
        if needed > len(near[rank]):
            continue  # dlrun has to top these up from further away.
        judged += 1
        if not near[rank].issuperset(worker["cpus"]):
            address = worker["own"]["address"]
            raise Failed(f"rank {rank} has CPUs {worker['cpus']}, but {sorted(near[rank])} are near its GPU {address}")
    if not judged:
        raise NotRun("too few of the granted CPUs are near the GPUs")
    return f"{judged} of {len(workers)} ranks could be, and are"


def masked(make_mask):
    return lambda rig: discovery(rig, make_mask=make_mask)


PARTS = {
    "discovery": discovery,
    "discovery, --gpu-bind one": lambda rig: discovery(rig, "--gpu-bind=one"),
    "discovery, reversed mask": masked(lambda ids, _: ",".join(reversed(ids))),
    "discovery, mask of UUIDs": masked(lambda _, found: ",".join(f"GPU-{one}" for one in reversed(found))),
    "discovery, UUID prefix": masked(lambda _, found: f"GPU-{found[-1][:8]}"),
    "discovery, invalid entry": masked(lambda ids, _: ",".join([ids[-1], "-1", *ids[:-1]])),
    "discovery, empty mask": empty_mask,
    "binding, affinity": affinity,
    "binding, near the GPU": nearness,
}
