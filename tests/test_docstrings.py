"""Every public name has a numpydoc docstring whose examples run."""

import doctest
import inspect
import re

import pytest

import fairmap
from fairmap import datasets

pytestmark = pytest.mark.slow

PUBLIC = [getattr(fairmap, name) for name in fairmap.__all__ if name != "FairmapError"]
PUBLIC += [datasets.make_loans, datasets.make_lipton, datasets.make_gordaliza]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_the_examples_run(public, in_folder):
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(public), {}, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert failed == 0 < attempted


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_every_parameter_is_explained(public):
    section = inspect.getdoc(public).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    explained = {
        name
        for line in re.findall(r"^\**(\w[\w, ]*)", section, re.MULTILINE)
        for name in line.strip().split(", ")
    }
    assert explained == set(inspect.signature(public).parameters)
