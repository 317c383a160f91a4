"""Seeded series of launches on changing nodes that share no disk, with the real exchange and mirrors."""

import itertools
import json
import random
import sys

import pytest

from support.paths import ROOT

NODE = ROOT / "tests/programs/recovery/exchanging_node.py"


def launch(machine, number, hosts, plan):
    meetings = machine.directory / f"meetings{number}"
    meetings.mkdir()
    nodes = []
    for rank, host in enumerate(hosts):
        copy = machine.directory / host / "code"
        copy.mkdir(parents=True, exist_ok=True)
        machine.write(f"{host}/code.store/id", host)
        env = {
            "PYTHONPATH": ROOT / "env/hooks",
            "PYTHONPYCACHEPREFIX": machine.directory / "cache",
            "DLRUN_SYNC_TOP": copy,
            "DLRUN_SYNC_STORE": f"{copy}.store",
            "DLRUN_JOB_ID": f"job{number // 3}",
            "DLRUN_ATTEMPT": number % 3,
            "RANK": rank,
        }
        arguments = [json.dumps({**plan, "size": len(hosts), "meetings": str(meetings)}), rank]
        nodes.append(machine.start(sys.executable, "-S", NODE, *arguments, cwd=copy, env=env))
    return [json.loads(node.wait().stdout) for node in nodes]


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(it, marks=pytest.mark.slow) for it in range(4, 200))])
def test_all_nodes_load_one_whole_save_and_lose_none_that_has_a_mirror(machine, seed):
    dice, serials = random.Random(seed), itertools.count(1)
    habits = {"is_sharded": seed % 4 < 3, "pattern": ["ck", "ck/step{}"][seed % 2], "pruners": dice.choice([0, 1, 4])}
    hosts, oldest, newest = ["n0", "n1"], 0, 0
    history = [habits]
    for number in range(7):
        lost = dice.choice([None, dice.choice(hosts)]) if len(hosts) > 1 and number > 0 else None
        others = [host for host in ["n0", "n1", "n2", "n3"] if host not in hosts]
        joined = dice.sample(others, min(dice.choice([0, 1, 1]), len(others)))
        hosts = [host for host in hosts + joined if host != lost]
        dice.shuffle(hosts)
        # The very first save has a mirror, or nothing would be left to fall back to.
        saves = [[next(serials), dice.randrange(len(hosts)), dice.random() < 0.5] for _ in range(dice.randrange(4))]
        saves = saves if number > 0 else [[next(serials), 0, True]]
        history.append((hosts, saves))

        loaded = [file for node in launch(machine, number, hosts, {**habits, "saves": saves}) for file in node or [0]]
        assert None not in loaded, str(history)
        assert loaded == loaded[:1] * len(loaded), str(history)
        serial = loaded[0] and loaded[0]["serial"]
        if not joined:  # One that returns may bring another line of saves.
            assert serial >= oldest if lost else serial == newest, str(history)
        assert serial > 0 or number == 0, str(history)
        oldest = max([serial, *(each for each, _, is_mirrored in saves if is_mirrored)])
        newest = saves[-1][0] if saves else serial
