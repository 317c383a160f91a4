import os
from types import SimpleNamespace

import dlrun

ID_TYPE = {"tuple": tuple, "bytes": bytes}[os.environ.get("DOUBLE_ID_TYPE", "bytes")]


class Communicator:
    def __init__(self, ranks, unique_id, rank):
        assert type(unique_id) is ID_TYPE
        self._ranks = ranks
        print("id", bytes(unique_id).hex())

    def allReduce(self, terms, sums, *_):
        sums.value = sum(dlrun.current().broadcast("sum", terms.value, root=root) for root in range(self._ranks))

    def destroy(self):
        pass


def Device(ordinal):
    return SimpleNamespace(use=lambda: print("device", ordinal))


def get_current_stream():
    return SimpleNamespace(ptr=0)


nccl = SimpleNamespace(
    available=True,
    get_unique_id=lambda: ID_TYPE(os.urandom(128)),
    NcclCommunicator=Communicator,
    NCCL_INT64=4,
    NCCL_SUM=0,
)
