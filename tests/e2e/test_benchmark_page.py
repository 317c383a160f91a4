"""The benchmark's page, from made-up samples."""

from xml.etree import ElementTree

import pytest

from bench.figures import Figure, Run
from bench.page import END, START, Page
from bench.rows import Row, Target

ROWS = [
    Row("start", "Starting", None, [], target=Target(0.9, times="Hydra")),
    Row("guard", "Guarding", None, [], unit="us", target=Target(1)),
]


def run(setting="a laptop", **samples):
    return Run(setting, {name: it if isinstance(it, str) else Figure.of(it) for name, it in samples.items()})


def captions(page):
    return [element.text for element in ElementTree.parse(page.chart).iter() if "(target" in (element.text or "")]


@pytest.fixture
def page(tmp_path):
    page = Page(tmp_path, ROWS)
    page.text.write_text(f"Before\n{START}\nstale\n{END}\nAfter\n")
    return page


def test_rows_that_were_measured_apart_are_merged(page):
    page.update({"guard": run("a server", near=[0.5], far=[0.25])})
    page.update({"start": run(dlrun=[9, 4, 5], Hydra=[10])})
    text = page.text.read_text()
    assert text.startswith("Before\n") and text.endswith("After\n") and "stale" not in text
    assert "| `start`: Starting | dlrun | 5.00 ms | 4.00 to 9.00 (3) |  | at most 0.9 x Hydra: met |" in text
    assert "- `start`: measured on a laptop.\n- `guard`: measured on a server." in text
    assert captions(page) == ["0.500 x Hydra (target 0.9)", "0.500 us (target 1)"]


def test_a_ratio_never_uses_the_peer_of_an_earlier_run(page):
    page.update({"start": run(dlrun=[5], Hydra=[10])})
    page.update({"start": run(dlrun=[5], Hydra="not installed")})
    assert "at most 0.9 x Hydra: not measured" in page.text.read_text()
    assert captions(page) == []


def test_a_miss_is_shown_and_wants_an_explanation(page):
    page.update({"start": run(dlrun=[9.5], Hydra=[10]), "guard": run(near=[0.5], far=[3])})
    assert page.text.read_text().count("**missed**") == 2
    assert captions(page) == ["missed: 0.950 x Hydra (target 0.9)", "missed: 3.00 us (target 1)"]
    page.text.write_text(page.text.read_text() + "### Why `guard` is slow\n")
    assert page.unexplained_misses() == ["start"]


def test_figures_survive_a_page_without_a_place_for_them(page):
    page.text.write_text("Only prose\n")
    with pytest.raises(SystemExit, match="no place for the table"):
        page.update({"start": run(dlrun=[5], Hydra=[10])})
    assert page.text.read_text() == "Only prose\n"
    assert '"start"' in page.figures.read_text()
