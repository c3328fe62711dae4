"""Repair onto the Wasserstein barycenter (Gordaliza, del Barrio, Gamboa and Loubes, 2019)."""

from fairmap.methods.barycenter.estimator import BarycenterRepair

__all__ = ["BarycenterRepair"]
