"""./dev test-frameworks. The name keeps this file out of ./dev test."""

import pytest

from frameworks.matrix import FRAMEWORKS, STARTS, check_cell


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_cell(request, framework, start, record_property):
    record_property("cell", (framework, start))
    check_cell(request, framework, start)
