"""A command loads only the heavy libraries that it needs."""

import subprocess
import sys

import pytest

from fairmap.datasets import make_loans

# Runs the command line in a new process, and then prints the names of the loaded modules on the last line.
SCRIPT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from fairmap.cli import main
main()
"""
NEVER_BY_DEFAULT = {"jax", "optuna", "sqlglot", "dask", "pyreadstat", "clevercsv"}


def loaded_by(*words):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *words], capture_output=True, text=True, check=True
    )
    return set(result.stdout.splitlines()[-1].split())


def test_inspecting_a_table_loads_no_library_of_models(in_folder):
    make_loans(2000).to_csv("loans.csv", index=False)
    loaded = loaded_by("inspect", "loans.csv", "--sensitive", "sex")
    assert "pandas" in loaded
    assert not loaded & (NEVER_BY_DEFAULT | {"scipy", "sklearn", "matplotlib", "ot"})


@pytest.mark.slow
def test_a_default_run_loads_no_library_of_another_method_or_format(in_folder):
    make_loans(600)[["sex", "job", "hours", "income"]].to_csv("loans.csv", index=False)
    loaded = loaded_by("run", "loans.csv", "--sensitive", "sex", "--seed", "0", "-o", "out")
    assert "sklearn" in loaded
    assert not loaded & NEVER_BY_DEFAULT
