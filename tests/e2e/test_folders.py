"""The build's check of which folder may include which."""

import subprocess

import pytest

from support.paths import ROOT


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('#include "base/text.hpp"', None),
        ('#include "head/head.hpp"', "its folder does not use that one"),
        ('#include "base/../head/head.hpp"', "its folder does not use that one"),
        ('#include "features/store/server.hpp"', "its folder does not use that one"),
        ("#include <unistd.h>", "is in a pure folder"),
        ("auto now = monotonic_now();", "is in a pure folder"),
    ],
)
def test_a_folder_includes_only_what_it_uses(tmp_path, line, complaint):
    (tmp_path / "topic.cpp").write_text(f'#include "features/mpi/fences.hpp"\n{line}\n')
    options = [f"-DFOLDER={tmp_path}", "-DVISIBLE=features/mpi;base", "-DPURE=TRUE"]
    script = ROOT / "cmake/check_includes.cmake"
    result = subprocess.run(["cmake", *options, "-P", script], capture_output=True, text=True, check=False)
    assert result.returncode == (1 if complaint else 0)
    assert complaint is None or complaint in " ".join(result.stderr.split())
