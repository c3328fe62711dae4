"""Sequential transport: a Knothe-Rosenblatt map under a learned model of the table."""

from fairmap.methods.sequential.estimator import SequentialMap

__all__ = ["SequentialMap"]
