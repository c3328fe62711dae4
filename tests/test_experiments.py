import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_quick_mode_runs_and_resumes(tmp_path):
    command = [sys.executable, "-m", "experiments", "--quick", "-o", tmp_path]
    first, again = (
        subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
        ).stdout
        for _ in range(2)
    )
    assert "Lipton gansan-om 0" in first
    assert len(again.splitlines()) == 1
    results = (tmp_path / "quick/results.md").read_text()
    assert results.count("\n## ") == 12
    assert "| Lipton | published | 0.409 |" in results
