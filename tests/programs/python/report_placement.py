"""Prints one line of JSON: this worker's variables, CPUs and memory policy, and the bus of the GPU that it opens."""

import ctypes
import json
import os

PCI_BUS = 33


def opened_bus():
    if "GPU_DRIVER_FOLDER" not in os.environ or "DLRUN_DEVICE" not in os.environ:
        return None
    cuda = ctypes.CDLL("libcuda.so.1")
    device, bus = ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), int(os.environ["DLRUN_DEVICE"])):
        return None
    cuda.cuDeviceGetAttribute(ctypes.byref(bus), PCI_BUS, device)
    return bus.value


with open("/proc/self/numa_maps") as maps:
    policy = maps.readline().split()[1]
report = {"env": dict(os.environ), "cpus": sorted(os.sched_getaffinity(0)), "policy": policy, "bus": opened_bus()}
print(json.dumps(report))
