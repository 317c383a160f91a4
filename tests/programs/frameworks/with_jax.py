import socket

import jax

jax.distributed.initialize()
rank = jax.process_index()
total = jax.pmap(lambda value: jax.lax.psum(value, "ranks"), "ranks")(jax.numpy.array([2.0**rank]))
print(f"rank {rank} of {jax.process_count()} on {socket.gethostname()}: sum {total.addressable_data(0).item():g}")
