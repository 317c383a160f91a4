"""Ways in which a script chooses its own rendezvous: rendezvous.py PORT CASE...

Nothing can listen on PORT. Each member adds a number of its own, so a sum shows who was in the group.
"""

import os
import socket
import subprocess
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
PORT = int(sys.argv[1])
OWN_ADDRESS = f"tcp://localhost:{PORT}"
JOBS_ADDRESS = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
FORK = mp.get_context("fork")


def add_up(number, expected, *arguments, **options):
    dist.init_process_group("gloo", *arguments, timeout=timedelta(seconds=60), **options)
    total = torch.tensor(number)
    dist.all_reduce(total)
    dist.barrier()
    dist.destroy_process_group()
    assert total.item() == expected, (total, expected)


def all_ranks(*arguments, **options):
    add_up(2**RANK, 2**SIZE - 1, *arguments, **options)


def child(member, owner, size, address=None):
    add_up(100 * owner + member, 100 * owner * size + sum(range(size)), address, rank=member, world_size=size)


def free_address():
    with socket.create_server(("", 0)) as server:
        return f"tcp://localhost:{server.getsockname()[1]}"


def run_all(processes, meanwhile=lambda: None):
    for process in processes:
        process.start()
    meanwhile()
    for process in processes:
        process.join()
        assert process.exitcode == 0


def again():
    for _ in range(6):
        all_ranks()


def own_port():
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=str(PORT))
    all_ranks()
    all_ranks()
    os.environ.update(MASTER_ADDR=JOBS_ADDRESS[0], MASTER_PORT=str(JOBS_ADDRESS[1]))


def own_url():
    all_ranks(OWN_ADDRESS, rank=RANK, world_size=SIZE)


def alone():
    for address in [None, OWN_ADDRESS]:
        add_up(RANK, RANK, address, rank=0, world_size=1)


def forked_children():
    for size, address in [(SIZE, None), (SIZE, OWN_ADDRESS), (SIZE + 1, OWN_ADDRESS)]:
        run_all([FORK.Process(target=child, args=(member, RANK, size, address)) for member in range(size)])


def children_of_one_rank():
    if RANK == 0:
        mp.start_processes(child, (RANK, SIZE), SIZE, start_method="fork")
    all_ranks()


def parent_and_child():
    address = free_address()
    run_all([FORK.Process(target=child, args=(1, RANK, 2, address))], lambda: child(0, RANK, 2, address))


def child_for_each_rank():
    run_all([FORK.Process(target=own_url)])


def spawned_children():
    mp.spawn(child, (RANK, 2, OWN_ADDRESS), 2)


def subprocesses():
    command = [sys.executable, __file__, str(PORT), "in_subprocess"]
    variables = {**os.environ, "WORLD_SIZE": "2", "OWNER": str(RANK)}
    started = [subprocess.Popen(command, env={**variables, "RANK": str(member)}) for member in range(2)]
    assert [process.wait() for process in started] == [0, 0]


def in_subprocess():
    child(RANK, int(os.environ["OWNER"]), SIZE)


def own_server():
    store = dist.TCPStore(*JOBS_ADDRESS, SIZE, RANK == 0)
    same = dist.TCPStore(host_name=JOBS_ADDRESS[0], port=JOBS_ADDRESS[1], world_size=SIZE, is_master=RANK == 0)
    store.set(f"from {RANK}", "here")
    assert same.get(f"from {(RANK + 1) % SIZE}") == b"here"
    all_ranks(store=dist.PrefixStore("own", store), rank=RANK, world_size=SIZE)


def with_an_outsider():
    """Rank 0 is member 0 of three, and two processes that know nothing of dlrun call its address."""
    if RANK == 0:
        address = free_address()

        def outsider(member):
            del os.environ["DLRUN_HOOKS"], os.environ["TORCHELASTIC_USE_AGENT_STORE"]
            child(member, 0, 3, address)

        run_all([FORK.Process(target=outsider, args=(member,)) for member in [1, 2]], lambda: child(0, 0, 3, address))


def die_once():
    if RANK == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        os.kill(os.getpid(), 9)


if __name__ == "__main__":
    for case in sys.argv[2:]:
        globals()[case]()
    if "OWNER" not in os.environ:
        print(f"rank {RANK} is done")
