"""Gives the same random operations to dlrun's store and to PyTorch's own server, and compares every answer."""

import random
import struct
import sys
from datetime import timedelta

import store_client as wire
import torch.distributed as dist

KEYS = ["a", "b", "c/d", "", "é", "k" * 8000]
COUNTERS = ["n", "m"]
QUEUES = ["q", "r", "a"]
NOISE = random.Random(0).randbytes(301_000)


def random_value(rng):
    size = rng.choice([0, 1, 1, 8, 512, 513, 5000, 300_000] if rng.random() < 0.3 else [0, 1, 3])
    start = rng.randrange(1000)
    return NOISE[start : start + size]


def random_call(rng, seen):
    """A method of TCPStore and its arguments."""
    key, counter, queue = rng.choice(KEYS), rng.choice(COUNTERS), rng.choice(QUEUES)
    keys = rng.choices(KEYS, k=rng.randint(1, 4))
    return rng.choice(
        [
            ("set", key, random_value(rng)),
            ("set", counter, rng.choice(["7", " 12", "+3", "-40", "5 apples", "007"])),
            ("get", rng.choice([key, counter])),
            ("add", counter, rng.choice([0, 1, -1, 2**40])),
            ("append", key, random_value(rng)),
            ("compare_set", key, rng.choice([b"", b"x", seen.get(key, b"")]), random_value(rng)),
            ("check", [*keys, *rng.sample(QUEUES, rng.randint(0, 1))]),
            ("wait", keys),
            ("delete_key", rng.choice([key, counter, queue])),
            ("multi_get", keys),
            ("multi_set", keys, [random_value(rng) for _ in keys]),
            ("queue_push", queue, random_value(rng)),
            ("queue_pop", queue, False),
            ("queue_len", queue),
            ("num_keys",),
            ("list_keys",),
        ]
    )


def outcome(store, method, *arguments):
    """A call that would block gives "blocks" instead; compare_waits covers those."""
    if method in ("get", "wait", "multi_get"):
        keys = [arguments[0]] if method == "get" else arguments[0]
        if not store.check(keys):
            return "blocks"
    try:
        result = getattr(store, method)(*arguments)
    except dist.QueueEmptyError:
        return "empty"
    return sorted(result) if method == "list_keys" else result


def compare_calls(rng, stores, count):
    """Through PyTorch's own client."""
    seen = {}
    for step in range(count):
        call = random_call(rng, seen)
        ours, theirs = [outcome(store, *call) for store in stores]
        assert ours == theirs, f"step {step}: {call!r:.200} gave {ours!r:.200}, not {theirs!r:.200}"
        if call[0] in ("get", "compare_set") and isinstance(ours, bytes):
            seen[call[1]] = ours
    for store in stores:  # A wait that times out is cancelled, and the connection goes on working.
        try:
            store.wait(["never"], timedelta(milliseconds=20))
        except dist.DistStoreError:
            store.barrier("alone", 1)
        assert store.get("alone") == b"1"
    return count


def drain(client):
    """The one-byte answers to waits that have come. A ping's answer follows them."""
    client.socket.sendall(struct.pack("=BI", wire.PING, 0xFFFFFFFF))
    answers = b""
    while not answers.endswith(b"\xff" * 4):
        answers += client.take(1)
    return answers[:-4]


def compare_waits(rng, addresses, rounds):
    """Who is woken by what, among several connections. It gives the number of waits that another client ended."""
    sides = [[wire.Client(address) for _ in range(5)] for address in addresses]
    woken = 0
    for serial in range(rounds):
        keys = [f"/wait{serial}/{name}".encode() for name in "xyz"]
        barrier, blocked = keys[0] + b"-barrier", set()
        for step in range(20):
            actor, key = rng.randrange(5), rng.choice(keys)
            awaited = rng.choices([*keys, barrier], k=rng.randint(1, 3))
            choices = [
                *[(wire.WAIT, len(awaited), *awaited)] * 3,
                *[(wire.BARRIER, barrier, 3)] * 2,
                (wire.SET, key, b"1"),
                (wire.MULTI_SET, 2, key, b"1", keys[0], b"2"),
                (wire.APPEND, key, b"1"),
                (wire.ADD, key, 1),
                (wire.COMPARE_SET, key, b"", b"1"),
                (wire.DELETE, key),
            ]
            # PyTorch's server miscounts the waiters of a queue that it has served before, so each has a new name.
            queue = keys[0] + b"-queue%d" % (step // 10)
            choices += [(wire.WAIT, 1, queue)] if step % 10 < 9 else [(wire.QUEUE_PUSH, queue, b"1")] * 50
            call = (wire.CANCEL_WAIT,) if actor in blocked else rng.choice(choices)
            answers = []
            for clients in sides:
                clients[actor].send(*call)
                own = drain(clients[actor])
                answers.append([own if index == actor else drain(client) for index, client in enumerate(clients)])
            assert answers[0] == answers[1], f"round {serial}, step {step}: client {actor}, {call}: {answers}"
            blocked |= {actor} if call[0] in (wire.WAIT, wire.BARRIER) else set()
            blocked -= {index for index, answer in enumerate(answers[0]) if answer}
            woken += sum(bool(answer) for index, answer in enumerate(answers[0]) if index != actor)
        for clients in sides:
            for index in blocked:
                assert clients[index].send(wire.CANCEL_WAIT).take(1) == b"\1"
    return woken


def main(seed, size):
    theirs = dist.TCPStore("127.0.0.1", 0, 1, is_master=True)
    ours = dist.TCPStore(*wire.master(), 1)
    rng = random.Random(seed)
    calls = compare_calls(rng, [ours, theirs], size)
    print(calls, compare_waits(rng, [wire.master(), ("127.0.0.1", theirs.port)], size // 100))


main(*map(int, sys.argv[1:]))
