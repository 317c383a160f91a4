import socket

from mpi4py import MPI

world = MPI.COMM_WORLD
assert world.Split_type(MPI.COMM_TYPE_SHARED).size == 2
print(f"rank {world.rank} of {world.size} on {socket.gethostname()}: sum {world.allreduce(2**world.rank)}")
