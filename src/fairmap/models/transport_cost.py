"""How far a map moves its training rows."""

from collections.abc import Sequence

import numpy as np

from fairmap.encoding.dataset import Dataset
from fairmap.encoding.embedding import Embedding
from fairmap.randomness import RowGenerator
from fairmap.transport.fitted_map import apply_steps
from fairmap.transport.step import Batch, Step

_MOST_ROWS = 1000  # enough for a mean to about 5%


def transport_cost(steps: Sequence[Step], data: Dataset, seed: int) -> float:
    """The mean squared distance, with each group weighted by its share of the table."""
    embedding = Embedding.learn(data.variables, data.values)
    data = data.as_effective_sample().at_most(_MOST_ROWS, np.random.default_rng(0))
    groups = data.groups * any(step.needs_groups for step in steps)
    mapped = apply_steps(
        steps, Batch(data.variables, data.values, data.values, groups, RowGenerator.numbered(seed, len(data)))
    )
    before, after = (embedding.points(data.variables, values) for values in (data.values, mapped))
    costs = np.bincount(data.groups, ((before - after) ** 2).sum(axis=1)) / np.bincount(data.groups)
    return float(data.shares @ costs)
