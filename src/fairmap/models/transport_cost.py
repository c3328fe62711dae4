"""Measure how far a map moves its training rows."""

from collections.abc import Sequence

import numpy as np

from fairmap.encoding.dataset import Dataset
from fairmap.encoding.embedding import Embedding
from fairmap.randomness import RowGenerator
from fairmap.transport.step import Batch, Step, apply_steps

_MOST_ROWS = 1000  # the sample size, which is enough to estimate the mean to about 5%


def transport_cost(steps: Sequence[Step], data: Dataset, seed: int) -> float:
    """Return the mean squared distance by which `steps` move a sample of the rows, measured in an `Embedding`.

    The mean is taken within each group, and the groups are then weighted by their shares of the table.
    """
    embedding = Embedding.learn(data.variables, data.values)
    data = data.as_effective_sample().at_most(_MOST_ROWS, np.random.default_rng(0))
    # If no step needs the groups, every row is passed as group 0, just as when the map is applied.
    groups = data.groups * any(step.needs_groups for step in steps)
    mapped = apply_steps(
        steps, Batch(data.variables, data.values, data.values, groups, RowGenerator.numbered(seed, len(data)))
    )
    before, after = (embedding.points(data.variables, values) for values in (data.values, mapped))
    costs = np.bincount(data.groups, ((before - after) ** 2).sum(axis=1)) / np.bincount(data.groups)
    return float(data.shares @ costs)
