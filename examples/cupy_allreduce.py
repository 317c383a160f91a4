#!/usr/bin/env python3
"""An NCCL all-reduce in CuPy, with no MPI: the id goes through dlrun.

dlrun -N2 -g4 cupy_allreduce.py
"""

import sys

import cupy
from cupy.cuda import nccl

import dlrun

COUNT = 1 << 20


def make_communicator(job: dlrun.Job) -> nccl.NcclCommunicator:
    cupy.cuda.Device(job.device or 0).use()
    # An id serves one communicator. Some releases of CuPy make it a tuple of numbers, which travels as a JSON list.
    made = nccl.get_unique_id() if job.rank == 0 else None
    unique_id = job.broadcast("nccl id", made, root=0, timeout=600)
    if isinstance(unique_id, list):
        unique_id = tuple(unique_id)
    return nccl.NcclCommunicator(job.world_size, unique_id, job.rank)


def main() -> int:
    job = dlrun.current()
    communicator = make_communicator(job)
    values = cupy.full(COUNT, job.rank + 1, dtype=cupy.int64)
    stream = cupy.cuda.get_current_stream()
    communicator.allReduce(values.data.ptr, values.data.ptr, COUNT, nccl.NCCL_INT64, nccl.NCCL_SUM, stream.ptr)
    right = bool((values == job.world_size * (job.world_size + 1) // 2).all())
    communicator.destroy()
    print(f"rank {job.rank} of {job.world_size} on {job.host}: sums are {'right' if right else 'WRONG'}")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
