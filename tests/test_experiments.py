import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def test_the_quick_mode_runs_and_resumes(tmp_path):
    command = [sys.executable, "-m", "experiments", "--quick", "-o", tmp_path]
    first, again = (
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout for _ in range(2)
    )
    assert "Lipton GANSan-OM 0" in first
    assert len(again.splitlines()) == 1
    folder = tmp_path / "quick"
    assert "| Lipton | published | 0.409 |" in (folder / "results.md").read_text("utf-8")
    # The manual says where each of the papers' figures is.
    in_manual = set(re.findall(r"`(\w+\.png)`", (ROOT / "docs/experiments.md").read_text("utf-8")))
    assert in_manual == {picture.name for picture in folder.glob("*.png")}
    # Quarter 0 selects the settings, so nothing is reported on it.
    assert set(pd.read_csv(folder / "use_cases.csv")["quarter"]) == {1, 2, 3}
