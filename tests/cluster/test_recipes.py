"""docs/recipes.md. conftest.py fails a test if a process or a Slurm job outlives it."""

import re

import pytest

from support import ROOT, wait_until
from support.paths import FRAMEWORK_PREFIXES
from support.trainer import TRAINING_TIMEOUT, transformers_env
from support.transcripts import Reader, files_in, steps_in

SECTIONS = re.split(r"^## ", (ROOT / "docs" / "recipes.md").read_text(), flags=re.M)[1:]
ENVIRONMENT = "envs/nlp"


def as_case(section):
    title = section.partition("\n")[0]
    return pytest.param(section, id=title, marks=[pytest.mark.slow] if ENVIRONMENT in section else [])


@pytest.mark.parametrize("recipe", [as_case(section) for section in SECTIONS])
def test_a_recipe_prints_what_it_shows(slurm_cluster, recipe):
    home = slurm_cluster.directory
    if ENVIRONMENT in recipe:
        transformers_env()
        (home / ENVIRONMENT).parent.mkdir()
        (home / ENVIRONMENT).symlink_to(FRAMEWORK_PREFIXES["transformers"])
    for name, content in files_in(recipe):
        slurm_cluster.write(name, content)

    reader = Reader(slurm_cluster, {"HOME": home})
    steps = steps_in(recipe)
    assert steps
    for step in steps:
        reader.follow(step)
        wait_until(lambda: not slurm_cluster.jobs(), "the end of the job", TRAINING_TIMEOUT)
    for job in reader.values.values():
        assert "JobState=COMPLETED" in slurm_cluster.run("scontrol", "show", "job", job).stdout
        assert "dlrun: " not in (home / f"slurm-{job}.out").read_text().replace("dlrun: still starting", "")
