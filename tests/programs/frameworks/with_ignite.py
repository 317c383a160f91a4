import socket

import ignite.distributed as idist


def run(local_rank):
    rank = idist.get_rank()
    assert local_rank == rank % idist.get_nproc_per_node()
    assert (idist.get_node_rank(), idist.get_nnodes()) == (rank // 2, 2)
    print(f"rank {rank} of {idist.get_world_size()} on {socket.gethostname()}: sum {idist.all_reduce(2**rank):g}")


with idist.Parallel(backend="gloo") as parallel:
    parallel.run(run)
