import os
from dataclasses import replace

import pytest

# Tests run side by side, and threads of two processes on the same cores only wait for each other.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")


@pytest.fixture(scope="session")
def loans():
    from fairmap.datasets import make_loans

    return make_loans(6000)


@pytest.fixture(scope="session")
def new_loans():
    from fairmap.datasets import make_loans

    return make_loans(4000, random_state=1)


@pytest.fixture(scope="session")
def loan_map(loans):
    from support import LOAN_ROLES

    from fairmap import SequentialMap

    return SequentialMap(**LOAN_ROLES, random_state=0).fit(loans)


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def real_data():
    from pathlib import Path

    if "FAIRMAP_DATA" not in os.environ:
        pytest.skip("FAIRMAP_DATA names no folder of real tables")
    return Path(os.environ["FAIRMAP_DATA"])


@pytest.fixture
def two_groups_in_any_column(monkeypatch):
    """scikit-learn's checks pass arrays of any range, with no groups in them. This cuts column 0 at its median."""
    import pandas as pd

    from fairmap.table.groups import SensitiveColumn

    learn = SensitiveColumn.learn

    def at_the_median(name, cells, roles, conventions):
        median = float(pd.to_numeric(cells.series, errors="coerce").quantile(0.5, "lower"))
        return learn(name, cells, replace(roles, cut={name: [median]}), conventions)

    monkeypatch.setattr(SensitiveColumn, "learn", at_the_median)
