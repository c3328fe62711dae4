"""`BaseMap`, the base class of the methods that move rows, and the fitting pipeline that they share.

A method supplies `_fit`, which turns a dataset into steps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from fairmap.cores import one_thread
from fairmap.encoding.dataset import Dataset
from fairmap.messages import FairmapError, listed, notice, quietly, quoted
from fairmap.methods.estimator import Names
from fairmap.methods.inputs import FitInput
from fairmap.methods.map_estimator import APPLYING_OPTIONS, MapEstimator
from fairmap.methods.self_check import attack_training_rows
from fairmap.methods.settings import SHARE, Constraints, one_of, seed_from
from fairmap.models.density import fit_density
from fairmap.models.plans import transport_cost
from fairmap.models.schema import learn_schema
from fairmap.models.settings import FitSettings
from fairmap.table.people import person_column, share_in_crowds
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.transport.drift import Profile
from fairmap.transport.fitted_map import FittedMap, Provenance
from fairmap.transport.keying import Keying, PersonKeys
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PARTIALS, PartialRepair
from fairmap.transport.schema import Parsed, Schema
from fairmap.transport.step import Step

TARGETS = ("privileged", "barycenter")
VARIANTS = ("default", "paper")
# People with identical records get the same random numbers if they are mapped one at a time. Up to this share of the
# rows, that hardly shows as a difference between the groups. Above it, the map refuses single records.
_MOST_IN_CROWDS = 0.2


@dataclass(kw_only=True, eq=False, repr=False)
class BaseMap(MapEstimator):
    """The base class of the maps that move rows by a list of steps, with the parameters that they share.

    Parameters
    ----------
    amount : float, default=1.0
        How much to repair, from 0 (change nothing) to 1 (repair fully). It may be changed after fitting.
    partial : {"random", "geometric"}, default="random"
        What an `amount` under 1 means. "random" fully repairs that share of the rows. "geometric" moves every number
        that fraction of the way. It may be changed after fitting.
    fixed : str, int or list of them, optional
        Columns to condition on. They stay unchanged, and the groups are made alike among rows with the same values.

    Attributes
    ----------
    transport_cost_ : float
        The mean squared distance by which a full repair moves a row, measured on up to 1,000 training rows. Numbers
        are measured in standard deviations, and a change of category counts as a distance of two.
    risk_term_ : float
        The square root of `transport_cost_`. If the label's probability is K-Lipschitz in that distance, the repair
        adds at most ``2 * sqrt(2) * K * risk_term_`` to the Bayes risk (Gordaliza et al., 2019).
    training_ber_ : float or None
        The balanced error of quick attackers who tell privileged from protected rows, in a sample of the fully mapped
        training rows. Chance is 0.5. New rows are usually hidden less well, so audit those too. It is None for a table
        that is too short, and for a map that was saved by release 0.3.0 or earlier.
    """

    amount: float = 1.0
    partial: str = "random"
    fixed: Names = None

    parameter_constraints: ClassVar[Constraints] = {"amount": SHARE, "partial": one_of(*PARTIALS)}
    adjustable: ClassVar[tuple[str, ...]] = ("amount", "partial", *APPLYING_OPTIONS)
    saved_attributes: ClassVar[tuple[str, ...]] = ("transport_cost_", "training_ber_")
    #: Whether the map is meant to hide the group, so that `fit` attacks its mapped training rows.
    hides_groups: ClassVar[bool] = True
    #: The thresholds of fitting. An ablation subclasses a method in order to change them.
    fit_settings: ClassVar[FitSettings] = FitSettings()
    #: Whether `_fit` uses the dataset's weights. If it does not, `fit` refuses weights.
    takes_weights: ClassVar[bool] = False
    #: Whether a value far outside the fitted range is left unchanged, in every group.
    keeps_outliers: ClassVar[bool] = True
    #: People with identical records get the same random numbers if they are mapped one at a time. In deciding whether
    #: to refuse single records, a set of such people is ignored if it has less than this share of all the people.
    harmless_crowd: ClassVar[float] = 0.0

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Return the steps of a full repair. Every method must override this."""
        raise NotImplementedError

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        """Learn the schema from the training table, and return it with the table's rows as variables."""
        roles = Roles.resolve(table.header, settings)
        return learn_schema(table, roles, self.fit_settings, store_rows=self.store_rows)

    def _keying(self, table: Table, schema: Schema, data: Dataset) -> Keying | None:
        """Choose what seeds each row's random numbers when there is no id column. See `transport.keying`."""
        if data.is_panel and schema.roles.id is None and (name := person_column(table, data.people)):
            return PersonKeys(name)
        return fit_density(data)

    def _adjusted_step(self, step: Step) -> Step:
        return PartialRepair(self.amount, self.partial) if isinstance(step, PartialRepair) else step

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> Self:
        """Learn the map from a table.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The training rows, including the columns that `sensitive`, `label` and the other roles name.
        y : array, optional
            The outcome that a later model will learn. It serves as the label if `X` has none. A label column that is
            also given as `y` is left out of the output, so that a `Pipeline` cannot pass it to the model as a feature.
        sample_weight : array, optional
            A weight for each row, in place of a `weight` column.
        sensitive_features : array, series or table, optional
            Each row's group, in place of `sensitive` columns in `X`.

        Returns
        -------
        self
        """
        fit_maps([self], lambda data, rng: [self._fit(data, rng)], X, y, sample_weight, sensitive_features)
        return self

    def facts(self) -> dict[str, Any]:
        return {"transport_cost": round(self.transport_cost_, 4), "risk_term": round(self.risk_term_, 4)}

    def _set_fitted_map(self, fitted: FittedMap) -> Self:
        self.risk_term_ = self.transport_cost_**0.5
        return super()._set_fitted_map(fitted)


def fit_maps(
    estimators: Sequence[BaseMap],
    fit_steps: Callable[[Dataset, np.random.Generator], Sequence[list[Step]]],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    sensitive_features: Any = None,
) -> None:
    """Fit `estimators` in place. The arguments from `X` on are those of `BaseMap.fit`.

    The estimators must read a table in the same way, because only the first one reads it. `fit_steps` takes the
    training rows and a random generator, and returns each estimator's steps.
    """
    for estimator in estimators:
        estimator.check_settings()
    first = estimators[0]
    if not first.takes_weights and (sample_weight is not None or first.weight is not None):
        raise FairmapError(
            f"{type(first).__name__} cannot take weights. Leave `weight` out, or use one of the methods "
            "sequential, blind, certified, score, decision, barycenter and dirm."
        )
    given = FitInput.of(X, y, sensitive_features, first.get_params())
    seed = seed_from(first.random_state)
    # The matrices are small, so more BLAS threads would only add waiting, and make the rounding vary by machine.
    with one_thread("blas"):
        table, schema, data = _read_training_rows(first, given, sample_weight)
        steps_of_each = fit_steps(data, np.random.default_rng(seed))
        costs = [transport_cost(steps, data, seed) for steps in steps_of_each]
    parsed = schema.parse(table)
    profile = Profile.of(schema.columns, parsed.values, data.groups, data.people, data.weights)
    keying = first._keying(table, schema, data)
    outliers = [KeepOutliers.around(schema.variables)] if first.keeps_outliers else []
    for estimator, steps, cost in zip(estimators, steps_of_each, costs, strict=True):
        all_steps = [*steps, *outliers, PartialRepair(estimator.amount, estimator.partial)]
        fitted = FittedMap(schema, all_steps, str(seed), keying, Provenance([], {}, {}), profile)
        estimator.transport_cost_ = cost
        estimator.training_ber_ = _checked(fitted, parsed, data) if first.hides_groups else None
        fitted = replace(fitted, provenance=estimator._provenance(given.added))
        keys_without_index = fitted.row_rng(parsed, by_index=False).keys
        crowded_share = share_in_crowds(keys_without_index, data.people, estimator.harmless_crowd)
        estimator._set_fitted_map(replace(fitted, needs_id_alone=crowded_share > _MOST_IN_CROWDS))


def _checked(fitted: FittedMap, parsed: Parsed, data: Dataset) -> float | None:
    """Return the attackers' balanced error on the mapped training rows, with a notice if the group still shows."""
    with quietly(), one_thread():
        error, revealing = attack_training_rows(fitted, parsed, data)
    # Mapped columns share whatever the fixed ones reveal, which the user has accepted.
    if revealing and not fitted.schema.roles.fixed:
        notice(
            f"The group still shows in the mapped training rows: an attacker's balanced error is {error:.2f}, where "
            f"chance is 0.5. It shows most in {listed(revealing)}. Leave such columns out with `drop`, or try "
            "another method."
        )
    return error


def _read_training_rows(
    estimator: BaseMap, given: FitInput, sample_weight: Any
) -> tuple[Table, Schema, Dataset]:
    """Return the table without its rows of weight zero, the schema learned from it, and its rows as variables."""
    table, weights = given.weighted_table(sample_weight)
    schema, data = estimator._read(table, estimator.role_settings(table, given.settings))
    label = schema.roles.label
    if label and given.label_is_target:
        schema = replace(schema, left_out=schema.left_out | {label: "it was given as y"})
    if weights is not None:
        data = data.weighted(weights)
    if (
        label
        and data.label is None
        and getattr(estimator, "keep_rank", False)
        and not getattr(estimator, "graph", None)
    ):
        notice(
            f"The label {quoted(label)} has several classes, so people's ranks within their group are not kept. "
            "To keep them, name the favourable class with `favourable`."
        )
    return table, schema, data
