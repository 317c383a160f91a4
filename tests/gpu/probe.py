"""Prints, as one line of JSON, what CUDA's driver and the kernel give this process. Exits 0 even without a GPU."""

import ctypes
import json
import os
import uuid


def call(function, *arguments):
    if status := function(*arguments):
        raise OSError(f"{function.__name__} returned {status}")


def devices():
    cuda = ctypes.CDLL("libcuda.so.1")
    call(cuda.cuInit, 0)
    count, device = ctypes.c_int(), ctypes.c_int()
    call(cuda.cuDeviceGetCount, ctypes.byref(count))
    for ordinal in range(count.value):
        identifier, address = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
        call(cuda.cuDeviceGet, ctypes.byref(device), ordinal)
        call(cuda.cuDeviceGetUuid_v2, identifier, device)  # Of the instance, under MIG.
        call(cuda.cuDeviceGetPCIBusId, address, len(address), device)
        yield {"uuid": str(uuid.UUID(bytes=identifier.raw)), "address": address.value.decode().lower()}


def main():
    report = {name: os.environ.get(name) for name in ["RANK", "DLRUN_DEVICE", "DLRUN_GPU"]}
    report["cpus"] = sorted(os.sched_getaffinity(0))
    try:
        report["devices"] = list(devices())
    except (OSError, AttributeError) as problem:
        report.update(devices=[], problem=str(problem))
    print(json.dumps(report))


main()
