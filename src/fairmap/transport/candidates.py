"""Rejection sampling: draw candidates for each row's mapped version, until one is accepted.

A candidate is one pass of the row through the map's steps, with its own random numbers. Its score is the sum of:

- each step's `score`, which in older maps falls with the distance between the candidate's rank and the row's;
- a large penalty if it breaks a rule.

A candidate is accepted with probability min(1, exp(score)). If none is, the row takes the one with the best score.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil
from typing import TypeVar

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.cores import free_threads, on_all_cores
from fairmap.randomness import RowGenerator
from fairmap.transport.partial import PartialRepair
from fairmap.transport.schema import Schema
from fairmap.transport.step import Batch, Step, apply_steps

Rows = TypeVar("Rows", Floats, Ints)

# A pass through the steps takes nearly the same time for any number of rows up to this one. So when few rows are left,
# several candidates are drawn for each in one pass. This affects only the speed, and not the result.
_ROWS_A_PASS = 1000
# Rows are mapped in blocks, which threads share. A block with fewer rows than this is not worth a thread.
_FEWEST_BLOCK_ROWS = 3000
# These limits bound a block's working memory. Below them, larger blocks are faster, as they need fewer NumPy calls.
_MOST_BLOCK_ROWS, _MOST_BLOCK_CELLS = 70_000, 5_000_000
#: The most candidates for a row. Most rows take one of the first few, so a higher limit costs little.
ATTEMPTS = 12


def best_candidates(
    schema: Schema, steps: Sequence[Step], attempts: int, before: Floats, groups: Ints, row_rng: RowGenerator
) -> tuple[Floats, Mask]:
    """Map rows of shape (n_rows, n_columns). Also returns a mask of the rows for which every candidate broke a rule."""
    values = schema.fold(before)

    def draw_block(block: tuple[Ints, RowGenerator]) -> tuple[Floats, Floats]:
        rows, draws = block
        batch = Batch(schema.variables, values[rows], values[rows], groups[rows], row_rng[rows])
        after, broken, scores = _candidates(schema, steps, before[rows], batch, draws)
        return np.column_stack([after, broken]), scores

    # Each pass is split into blocks, and not the table, so that the few rows that need more candidates share passes.
    def draw(rows: Ints, draws: RowGenerator) -> tuple[Floats, Floats]:
        count = ceil(len(rows) / min(_MOST_BLOCK_ROWS, _MOST_BLOCK_CELLS / before.shape[1]))
        if len(rows) >= 2 * _FEWEST_BLOCK_ROWS:
            count = max(count, min(len(rows) // _FEWEST_BLOCK_ROWS, free_threads()))
        blocks = [(rows[part], draws[part]) for part in np.array_split(np.arange(len(rows)), count)]
        candidates, scores = zip(*on_all_cores("Mapping", draw_block, blocks), strict=True)
        return np.vstack(candidates), np.concatenate(scores)

    chosen = first_accepted(draw, attempts, row_rng, np.zeros((len(before), before.shape[1] + 1)))
    return chosen[:, :-1], chosen[:, -1] > 0


def first_accepted(
    draw: Callable[[Ints, RowGenerator], tuple[Rows, Floats]],
    attempts: int,
    row_rng: RowGenerator,
    chosen: Rows,
) -> Rows:
    """Fill `chosen`, which has a row for each key of `row_rng`, with each row's first accepted or best candidate.

    `draw` takes some row numbers and their random generator, and returns a candidate and a score for each.
    """
    best_scores, waiting, drawn = np.full(len(chosen), -np.inf), np.arange(len(chosen)), 0
    while len(waiting) and drawn < attempts:
        numbers = range(drawn, min(drawn + max(min(_ROWS_A_PASS // len(waiting), 2 * drawn), 1), attempts))
        rows, drawn, draws = (
            np.tile(waiting, len(numbers)),
            numbers.stop,
            candidate_rng(row_rng[waiting], numbers),
        )
        candidates, scores = draw(rows, draws)
        is_accepted, is_open = scores >= np.log(draws.uniform("accept")), np.full(len(waiting), True)
        for block in np.arange(len(rows)).reshape(len(numbers), -1):
            better = block[is_open & (is_accepted[block] | (scores[block] >= best_scores[waiting]))]
            chosen[rows[better]], best_scores[rows[better]] = candidates[better], scores[better]
            is_open &= ~is_accepted[block]
        waiting = waiting[is_open]
    return chosen


def candidate_rng(row_rng: RowGenerator, numbers: Sequence[int]) -> RowGenerator:
    """Return a generator with one block of rows for each candidate number in `numbers`, in that order.

    Each block has all the rows of `row_rng`. Candidate 0 uses their keys unchanged, and later candidates fork them.
    """
    return RowGenerator.concatenated(
        [row_rng.fork("attempt", number) if number else row_rng for number in numbers]
    )


def _candidates(
    schema: Schema, steps: Sequence[Step], before: Floats, batch: Batch, draws: RowGenerator
) -> tuple[Floats, Mask, Floats]:
    """One candidate for each row of the batch: its columns, whether it broke a rule, and its score."""
    mapped = apply_steps(
        [step for step in steps if not isinstance(step, PartialRepair)], replace(batch, row_rng=draws)
    )
    after, broken = schema.unfold(before, mapped, draws)
    # The penalty is far more than any step's score, so a candidate that keeps the rules always wins.
    scores = sum((step.score(batch, mapped) for step in steps), -1e6 * broken)
    if partial := [step for step in steps if isinstance(step, PartialRepair) and step.amount < 1]:
        # The candidate is scored as a full repair, and partial repair then uses the row's random numbers instead of the
        # candidate's. A row therefore moves toward the same candidate whatever the amount of repair is.
        after, broken = schema.unfold(before, apply_steps(partial, replace(batch, values=mapped)), draws)
    return after, broken, scores
