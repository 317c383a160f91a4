"""docs/tutorial.md. conftest.py fails the test if a process or a Slurm job outlives it."""

from support import ROOT
from support.transcripts import STEPS, Reader, files_in, steps_in

FIRST_HEADING_ON_SLURM = "\n## Submit it to Slurm\n"


def test_the_tutorial_prints_what_it_shows(machine, slurm_cluster, torch_env):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    laptop_part, slurm_part = page.split(FIRST_HEADING_ON_SLURM)
    for name, content in files_in(page):
        machine.write(name, content)
        slurm_cluster.write(name, content)

    on_laptop = Reader(machine, torch_env)
    for step in steps_in(laptop_part):
        on_laptop.follow(step)
    assert (machine.directory / "run" / "checkpoints").is_dir()

    on_slurm = Reader(slurm_cluster, torch_env)
    for step in steps_in(slurm_part):
        on_slurm.follow(step)
    before_the_kill, after_the_kill, in_the_next_job = (int(on_slurm.values[step]) for step in STEPS)
    assert 0 < before_the_kill <= after_the_kill <= in_the_next_job


def test_the_readme_shows_a_failure_report_that_the_tutorial_gets():
    [shown] = [step for step in steps_in((ROOT / "README.md").read_text()) if step.status != 0]
    assert shown in steps_in((ROOT / "docs" / "tutorial.md").read_text())
