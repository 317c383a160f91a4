"""The benchmark's page and the README's table, from made-up samples."""

from xml.etree import ElementTree

import pytest

from bench.faults import Step, percent_kept
from bench.figures import BEST_PEER, Contender, Figure, Row, Run, Target
from bench.page import Page, full_table, markers

RIVALS = [Contender("loop", []), Contender("mpirun", [], is_peer=True), Contender("Hydra", [], is_peer=True)]
ROWS = [
    Row("start", "Starting", None, RIVALS, target=Target(0.9, times="Hydra")),
    Row("guard", "Guarding", None, [], unit="us", target=Target(1)),
]


def run(setting="a laptop", **samples):
    return Run(setting, {name: it if isinstance(it, str) else Figure.of(it) for name, it in samples.items()})


def captions(page):
    return [element.text for element in ElementTree.parse(page.chart).iter() if " x " in (element.text or "")]


@pytest.fixture
def page(tmp_path):
    (tmp_path / "docs").mkdir()
    page = Page(tmp_path, ROWS, ["start"])
    headline, full = ("\nstale\n".join(markers(block)) for block in ["headline", "all rows"])
    page.text.write_text(f"Before\n{headline}\n{full}\nAfter\n")
    page.readme.write_text(headline)
    return page


def test_the_page_and_the_readme_compare_with_the_best_peer(page):
    page.update({"start": run(dlrun=[9, 4, 5], loop=[1], mpirun=[50], Hydra=[10])})
    for path in [page.text, page.readme]:
        assert "| Starting | 5 ms | Hydra, 10 ms | 0.50 |" in path.read_text()
    assert captions(page) == ["0.50 x Hydra"]


def test_rows_that_were_measured_apart_are_merged(page):
    page.update({"guard": run("a server", near=[0.5], far=[0.25])})
    page.update({"start": run(dlrun=[5], Hydra=[10])})
    text = page.text.read_text()
    assert text.startswith("Before\n") and text.endswith("After\n") and "stale" not in text
    assert "| `start` | Starting (ms) | dlrun: 5; Hydra: 10 | 0.50 | 0.9 x Hydra: met |" in text
    assert "Measured on a laptop: `start`.\n\nMeasured on a server: `guard`." in text
    assert "Guarding" not in page.readme.read_text()


def test_a_ratio_never_uses_the_peer_of_an_earlier_run(page):
    page.update({"start": run(dlrun=[5], Hydra=[10])})
    page.update({"start": run(dlrun=[5], Hydra="not installed")})
    assert "0.9 x Hydra: not measured" in page.text.read_text()
    assert captions(page) == []


def test_a_miss_is_shown_and_wants_an_explanation(page):
    page.update({"start": run(dlrun=[9.5], Hydra=[10]), "guard": run(near=[0.5], far=[3])})
    assert page.text.read_text().count("**missed**") == 2
    page.text.write_text(page.text.read_text() + "- `guard`: it is slow, unlike `start`.\n")
    assert page.unexplained_misses() == ["start"]


def test_figures_survive_a_page_without_a_place_for_them(page):
    page.text.write_text("Only prose\n")
    with pytest.raises(SystemExit, match="no place for the table"):
        page.update({"start": run(dlrun=[5], Hydra=[10])})
    assert page.text.read_text() == "Only prose\n"
    assert '"start"' in page.figures.read_text()


def test_a_peer_that_does_not_recover_is_shown_and_the_other_sets_the_target():
    row = Row("recover", "Recovering", None, RIVALS, target=Target(0.1, times=BEST_PEER))
    figures = {"dlrun": Figure.of([6]), "mpirun": "did not recover", "Hydra": Figure.of([50], unrecovered=2)}
    medians = "mpirun: did not recover; Hydra: 50 (2 of its runs did not recover)"
    assert f"{medians} | 0.12 | 0.1 x the best peer: **missed** |" in full_table([(row, Run("", figures))])


def test_of_a_share_that_is_kept_more_is_better():
    row = Row("goodput", "Keeping", None, RIVALS, unit="%", target=Target(95), is_share_kept=True)
    assert "| 0.20 of the loss | at least 95 %: met |" in full_table([(row, run(dlrun=[96], mpirun=[5], Hydra=[80]))])
    assert "**missed**" in full_table([(row, run(dlrun=[94]))])


def test_steps_that_were_redone_count_once():
    first = [Step(100 + second, 1, 1 + second) for second in range(9)]
    resumed = [Step(112 + second, 2, 6 + second) for second in range(20)]
    assert percent_kept(first + resumed, 20) == 65  # Steps 2 to 14.
