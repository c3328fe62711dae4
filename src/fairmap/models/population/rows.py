"""Make as many new rows as there are real ones, by running the stages of a plan."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.messages import tracked
from fairmap.models.population.encoding import Encoding
from fairmap.models.population.known import KnownColumns
from fairmap.models.population.leaves import LEAF_PEOPLE, grow_leaves, hand_out
from fairmap.models.population.plan import Plan, Stage
from fairmap.models.population.swaps import Draw, balance, mend
from fairmap.models.population.waves import Waves
from fairmap.randomness import value_keys
from fairmap.table.people import count_people


class NewRows(NamedTuple):
    """New row i has the fixed values of real row i, and its place in a person's history. It shares nothing else."""

    values: Floats  # shape (n_rows, n_columns + n_parts)
    donors: dict[int, Ints]  # for each column that is copied, the real row from which each value comes


def make_rows(plan: Plan, people: Ints, histories: Ints, rng: np.random.Generator) -> NewRows:
    """Make the new rows. `people` numbers each real row's person, and has shape (n_rows,).

    Rows with the same number in `histories` are made as one person's: wave by wave, each row given the one before.
    """
    real, waves = plan.values, Waves.of(histories)
    width, has_histories = real.shape[1], bool(waves.numbers.any())
    varying = [j for stage in plan.stages if stage.variable not in plan.constant for j in stage.columns]
    # A later wave is given further columns: the length of the person's history, and their previous row.
    lags = {j: width + 1 + k for k, j in enumerate(varying)}
    encodings = [
        Encoding.learn(column, is_category=is_category)
        for column, is_category in zip([*real.T, waves.lengths], [*plan.is_category, False], strict=True)
    ]
    encodings += [encodings[j] for j in varying]
    later_stages = [
        replace(
            stage,
            checks=stage.checks
            + [
                rule
                for j in stage.columns
                if j in lags and not plan.is_category[j]
                for rule in waves.never_falls(real, j, lags[j])
            ],
        )
        for stage in plan.stages
    ]
    blank = np.where(np.isin(np.arange(width), plan.fixed), real, np.nan)
    new, donors = blank.copy(), np.zeros((len(real), len(plan.stages)), int)
    for wave in range(waves.numbers.max() + 1):
        made = np.flatnonzero(waves.numbers == wave)
        rows = np.r_[made, waves.padding(wave, people, rng)]
        previous, lagged = waves.previous[rows], varying if wave else []
        real_side, new_side = (
            np.asfortranarray(
                np.column_stack(
                    [own[rows], waves.lengths[rows], earlier[np.ix_(previous, np.array(lagged, int))]]
                )
            )
            for own, earlier in ((real, real), (blank, new))
        )
        known = KnownColumns(real_side, new_side, encodings)
        known.add([*plan.fixed, *(range(width, real_side.shape[1]) if has_histories else ())])
        drawn = np.zeros((len(rows), len(plan.stages)), int)
        for k, stage in enumerate(tracked("Making new rows", later_stages if wave else plan.stages)):
            if wave and stage.variable in plan.constant:
                drawn[:, k] = donors[previous, k]
            elif stage.variable is None:
                drawn[:, k] = rows
            else:
                drawn[:, k] = _draw(
                    plan, stage, known, rows, people[rows], rng, is_padded=len(rows) > len(made)
                )
            stage.fill(known.new, plan.folded, real, drawn[:, k])
            known.add(stage.columns)
        new[made], donors[made] = known.new[: len(made), :width], drawn[: len(made)]
    return NewRows(new, {j: donors[:, k] for k, stage in enumerate(plan.stages) for j in stage.copied})


def _draw(
    plan: Plan,
    stage: Stage,
    known: KnownColumns,
    rows: Ints,
    people: Ints,
    rng: np.random.Generator,
    *,
    is_padded: bool,
) -> Ints:
    """Return a permutation of the real `rows`, which gives each new row of `known` its donor for this stage."""
    variable = plan.folded[rows, stage.variable]
    if stage.variable in stage.computed:
        sources = [(Encoding.learn(variable, is_category=False), variable)]
    else:
        sources = [(known.encodings[j], known.real[:, j]) for j in stage.copied]
    terms = [encoding.terms(values) for encoding, values in sources]
    targets = np.hstack(
        [encoding.targets(values, t) for (encoding, values), t in zip(sources, terms, strict=True)]
    )
    targets = known.tree_targets(targets, variable, rng)
    amount = None if sources[0][0].is_category else terms[0][:, 0]
    is_personal = len(np.unique(variable)) > len(variable) / LEAF_PEOPLE
    leaves = grow_leaves(*known.tree_inputs(targets, amount), targets, people, rng, prunes=is_personal)

    width, is_last = plan.values.shape[1], stage.variable == plan.stages[-1].variable
    is_unique = _is_one_persons(known.real[:, :width], people) if is_last else None

    def tried(chosen: Ints, donors: Ints) -> tuple[Floats, Ints]:
        filled = known.new[chosen]
        stage.fill(filled, plan.folded, plan.values, rows[donors])
        faults = stage.faults(filled)
        if is_unique is not None:
            # A row that has drawn all of one person's other values must not take the last one from that person too.
            faults += is_unique[donors] & ~differs(filled[:, :width], known.real[donors, :width]).any(axis=1)
        return filled, faults

    draw = Draw(hand_out(leaves, rng), leaves, tried)
    mend(draw, rng)
    if is_padded:
        return rows[draw.donors]  # with so few rows, matching their covariances would rebuild the real ones

    def terms_of(filled: Floats) -> Floats:
        own = known.terms(filled, stage.columns)
        # A permutation keeps a column's variance, but its weighted variance only if the square is balanced too.
        return own if plan.weight is None or amount is None else np.column_stack([own, own[:, :1] ** 2])

    real_terms = terms_of(known.real)
    whitening = known.basis.whitening(real_terms)
    real_earlier, new_earlier = _with_weights(known, plan.weight)
    wanted = real_earlier.T @ real_terms @ whitening
    balance(
        draw,
        new_earlier,
        lambda filled: terms_of(filled) @ whitening,
        wanted,
        rng,
        are_copied=not stage.computed,
    )
    return rows[draw.donors]


def _is_one_persons(rows: Floats, people: Ints) -> Mask:
    """Return which rows equal no other person's."""
    codes = pd.factorize(value_keys(rows))[0]
    return np.asarray(count_people(codes, people)[codes] == 1)


def _with_weights(known: KnownColumns, weight: int | None) -> tuple[Floats, Floats]:
    """Return the real and the new rows' known terms, followed by their products with the standardised weight.

    Matching the cross-products of those too keeps the weighted covariances.
    """
    real, new = known.basis.real, known.basis.new
    if weight is None or weight not in known:
        return real, new
    real_weights, new_weights = (
        2 * known.encodings[weight].terms(side[:, weight])[:, :1] for side in (known.real, known.new)
    )
    return np.hstack([real, real * real_weights]), np.hstack([new, new * new_weights])
