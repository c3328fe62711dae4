"""Example datasets: synthetic tables (`make_*`) and public tables that are downloaded (`load_*`)."""

from fairmap.datasets.downloads import load_adult, load_german
from fairmap.datasets.loans import make_loans
from fairmap.datasets.simulations import make_gordaliza, make_lipton

__all__ = ["load_adult", "load_german", "make_gordaliza", "make_lipton", "make_loans"]
