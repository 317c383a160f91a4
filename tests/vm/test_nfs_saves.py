"""A framework's save by ranks on two nodes, on real NFS, where each node has a cache of its own."""

import os

# The group would be PyTorch's, whose import takes minutes here.
SAVE = """
import os
from _dlrun_hooks import groups, saves
saves.default_group = lambda agent: groups.Group("job", agent.world_size, agent.rank)
for step, name in enumerate(["step-0", "step-1", "step-1"]):
    assert os.path.exists(f"run/out/{name}") == (step == 2)
    with saves.staged(f"run/out/{name}", is_folder=True, together=saves.Together("site", 600)) as path:
        with open(f"{path}/part{os.environ['RANK']}", "w") as file:
            file.write(str(step))
    print(step, *(open(f"run/out/{name}/part{rank}").read() for rank in range(2)))
"""


def test_every_node_sees_the_whole_save_as_soon_as_it_returns(nfs_cluster):
    job = nfs_cluster.run("dlrun", "-H", "n1,n2", "python", "-c", SAVE)
    assert job.lines == ["0 0 0", "0 0 0", "1 1 1", "1 1 1", "2 2 2", "2 2 2"]
    assert os.listdir(nfs_cluster.directory / "run") == ["out"]
    assert sorted(os.listdir(nfs_cluster.directory / "run/out/step-1")) == ["part0", "part1"]
