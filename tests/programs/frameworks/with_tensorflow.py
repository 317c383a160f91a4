import socket

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
total = strategy.reduce("sum", strategy.run(tf.function(lambda: tf.constant(2.0**rank))), axis=None)
print(f"rank {rank} of {strategy.num_replicas_in_sync} on {socket.gethostname()}: sum {float(total):g}")
