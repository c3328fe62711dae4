"""`BaseMap`, the scikit-learn estimator that every method subclasses.

A method supplies `_fit`, which turns a dataset into steps. The shared work is in `methods.fitting`, `methods.saving`
and `methods.sklearn_protocol`.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fairmap.encoding.dataset import Dataset
from fairmap.messages import FairmapError, listed
from fairmap.methods.estimator import TableEstimator
from fairmap.methods.fitting import fit_maps
from fairmap.methods.saving import rebuild_estimator, refuse_unsafe_saving
from fairmap.methods.settings import BOOLEAN, SHARE, Constraints, one_of
from fairmap.methods.sklearn_protocol import SklearnProtocolMixin
from fairmap.models.density import fit_density
from fairmap.models.schema import learn_schema
from fairmap.models.settings import FitSettings
from fairmap.storage.mapfile import write_map
from fairmap.table.frames import to_pandas
from fairmap.table.given import with_columns
from fairmap.table.people import person_column
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table
from fairmap.transport.explanation import Explanation, explain_record
from fairmap.transport.fitted_map import FittedMap, Provenance
from fairmap.transport.keying import Keying, PersonKeys
from fairmap.transport.partial import PARTIALS, PartialRepair
from fairmap.transport.schema import Schema
from fairmap.transport.step import Step
from fairmap.transport.table_mapper import TableMapper

TARGETS = ("privileged", "barycenter")
VARIANTS = ("default", "paper")
#: The keywords that are chosen each time a map is applied, and so are not saved. `TableMapper` takes them in order.
APPLYING_OPTIONS = ("decimal", "date_order", "keep_sensitive", "allow_drift")


@dataclass(kw_only=True, eq=False, repr=False)
class BaseMap(SklearnProtocolMixin, TransformerMixin, TableEstimator, auto_wrap_output_keys=None):
    """The base class of all maps, with the parameters that they share.

    Refer to a column of a table by its name, and to a column of an array by its position. A column that is given no
    role is mapped. A column that is *carried* is copied to the output unchanged.

    Parameters
    ----------
    amount : float, default=1.0
        How much to repair, from 0 (change nothing) to 1 (repair fully). It may be changed after fitting.
    partial : {"random", "geometric"}, default="random"
        What an `amount` under 1 means. "random" fully repairs that share of the rows. "geometric" moves every number
        that fraction of the way. It may be changed after fitting.
    allow_drift : bool, default=False
        Map a table even if it is unlike the training table. By default it is refused if most of a column lies outside
        the fitted values, if one value lies very far outside them, or if two groups' codes seem to be swapped.
    store_rows : bool, default=False
        Allow the map to hold people's own data. Methods that keep training rows need this in order to be saved. It also
        lets a map store numbers that fewer than five people have, which makes mapped rows a little more realistic.

    Attributes
    ----------
    groups_ : list of tuple
        Each group's values in the sensitive columns. The privileged group is first.
    transport_cost_ : float
        The mean squared distance by which a full repair moves a row, measured on up to 1,000 training rows. Numbers
        are measured in standard deviations, and a change of category counts as a distance of two.
    risk_term_ : float
        The square root of `transport_cost_`. If the label's probability is K-Lipschitz in that distance, the repair
        adds at most ``2 * sqrt(2) * K * risk_term_`` to the Bayes risk (Gordaliza et al., 2019).
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The names of the columns seen in `fit`. It is defined only if they had names.
    """

    amount: float = 1.0
    partial: str = "random"
    allow_drift: bool = False
    store_rows: bool = False

    #: The thresholds of fitting. An ablation subclasses a method in order to change them.
    fit_settings: ClassVar[FitSettings] = FitSettings()
    #: Whether the method's steps hold training rows. This is known before fitting, so a command can refuse early.
    holds_rows: ClassVar[bool] = False
    #: Whether `_fit` uses the dataset's weights. If it does not, `fit` refuses weights.
    takes_weights: ClassVar[bool] = False
    #: Whether a value far outside the fitted range is left unchanged, in every group.
    keeps_outliers: ClassVar[bool] = True
    #: People with identical records get the same random numbers if they are mapped one at a time. In deciding whether
    #: to refuse single records, a set of such people is ignored if it has less than this share of all the people.
    harmless_crowd: ClassVar[float] = 0.0
    parameter_constraints: ClassVar[Constraints] = {
        "amount": SHARE,
        "partial": one_of(*PARTIALS),
        "allow_drift": BOOLEAN,
        "store_rows": BOOLEAN,
    }
    #: The keywords that can be changed without fitting again. `_adjusted_step` passes their values to the steps.
    adjustable: ClassVar[tuple[str, ...]] = ("amount", "partial", *APPLYING_OPTIONS)
    #: The fitted attributes that a map file keeps. They may hold only numbers, text, lists and dicts.
    saved_attributes: ClassVar[tuple[str, ...]] = ("transport_cost_",)

    # With metadata routing enabled, a Pipeline passes `sensitive_features` on without a call to `set_fit_request`.
    __metadata_request__fit = __metadata_request__transform = {"sensitive_features": True}  # noqa: RUF012

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn's `set_output` wrapper is turned off. It names the output's columns by position, which would
        # mislabel a table whose columns are in another order than in `fit`.
        super().__init_subclass__(**{"auto_wrap_output_keys": None} | options)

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
        """Return a fitted step with the current values of the `adjustable` keywords."""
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

    def fit_transform(self, X: Any, y: Any = None, *, sensitive_features: Any = None, **options: Any) -> Any:
        """Learn the map from a table, and then map that table.

        Parameters
        ----------
        X, y, sensitive_features, **options
            The same as for `fit`.

        Returns
        -------
        table
            The same as from `transform`.
        """
        groups = {} if sensitive_features is None else {"sensitive_features": sensitive_features}
        return self.fit(X, y, **groups, **options).transform(X, **groups)

    def transform(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Map a table's rows.

        Parameters
        ----------
        X : pandas, polars, Arrow or Dask table, array, or one record as a dict
            The rows to map. A table's columns are matched by name, and an array's by position.
        sensitive_features : array, series or table, optional
            Each row's group, in place of the sensitive columns in `X`.

        Returns
        -------
        table
            The mapped rows, with the same type and order as `X`. The sensitive columns are left out, unless
            `keep_sensitive` is set.
        """
        mapper = self.mapper()
        self._check_array_width(X)
        if hasattr(X, "map_partitions"):
            if sensitive_features is not None:
                raise FairmapError(
                    "`sensitive_features` cannot be used with a Dask table. Add the sensitive columns to the table."
                )
            return mapper.map_dask(X)
        frame, rebuild = to_pandas(X, self._input_names)
        mapped = mapper.map_frame(
            self.with_groups(frame, sensitive_features), by_index=not isinstance(X, Mapping)
        )
        return rebuild(mapped) if self._output_container == "default" else self._in_output_container(mapped)

    def transform_chunks(self, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Map a table that is too large for memory, one chunk at a time.

        Parameters
        ----------
        frames : iterable of pandas.DataFrame
            The chunks. No index label should occur in two of them, because a row's label can seed its random numbers.

        Yields
        ------
        pandas.DataFrame
            The mapped chunks. Together they hold the rows that `transform` would give for the whole table.
        """
        return self.mapper().map_chunks(frames)

    def explain(self, record: Any, *, sensitive_features: Any = None) -> Explanation:
        """Say what the map does to one person's record, and which columns drive it.

        Parameters
        ----------
        record : dict, pandas Series, or table of one row
            A row of a pandas table keeps its index label, and so gets the result that it gets in that table.
        sensitive_features : optional
            The person's group, in place of the sensitive columns in the record.

        Returns
        -------
        Explanation
            ``changes`` lists each changed column with its value ``before`` and ``after``, and its ``drivers``. For a
            decision, the values of ``terms`` add up to the corrected ``score``. Printing it gives the same in words.
        """
        mapper = self.mapper()
        frame = (
            record.to_frame().T if isinstance(record, pd.Series) else to_pandas(record, self._input_names)[0]
        )
        if len(frame) != 1:
            raise FairmapError(f"`explain` takes one record, and was given {len(frame):,} rows.")
        if isinstance(record, Mapping):
            mapper.check_not_alone(frame)
        frame = self.with_groups(frame, sensitive_features)
        return explain_record(mapper, frame, 0, by_index=not isinstance(record, Mapping))

    def to_sql(self, table: str, dialect: str = "duckdb", *, columns: Sequence[str] | None = None) -> str:
        """Return a SQL query that gives what `transform` gives. Only a decision or a score repair can be exported.

        Parameters
        ----------
        table : str
            The table or view to select from, such as ``risk.applicants``.
        dialect : str, default="duckdb"
            The tested dialects are "duckdb", "postgres", "sqlite" and "mysql" (or "mariadb"), whose tests run on
            MariaDB. Any other dialect of sqlglot is written with a notice that it is untested.
        columns : list of str, optional
            The table's columns to select. By default they are those that `transform` returns, apart from the label,
            which new rows seldom have. A decision is always added.

        Returns
        -------
        str
        """
        from fairmap.storage.sql.query import query_for  # imported late, because sqlglot is slow to import

        fitted = self.fitted_map_
        written = fitted.schema.output_names(keep_sensitive=self.keep_sensitive)
        unlabelled = [name for name in written if name != fitted.schema.roles.label]
        return query_for(
            fitted, type(self).__name__, table, dialect, unlabelled if columns is None else columns
        )

    def adjusted(self, **settings: Any) -> Self:
        """Return a copy of this fitted map, with new values for keywords that do not need a new fit.

        Parameters
        ----------
        **settings
            Any of the keywords in the class's `adjustable`, such as ``amount``.

        Returns
        -------
        BaseMap
            A map of the same class. The original is not changed.
        """
        if need_refit := [name for name in settings if name not in self.adjustable]:
            raise FairmapError(
                f"{listed(need_refit)} cannot be set on a fitted map. The settings that can be changed without "
                f"fitting again are {listed(self.adjustable)}."
            )
        other = copy.copy(self).set_params(**settings)
        other.check_settings()
        return other

    def save(self, path: str | PathLike[str]) -> None:
        """Write the map to a file that `fairmap.load` can read. If writing fails, no partial file is left.

        Parameters
        ----------
        path : str or path-like
            Where to write. Only the file's owner may read it, because it holds the seed.
        """
        check_is_fitted(self)
        self.check_saveable()
        write_map(path, self.fitted_map_)

    def check_saveable(self) -> None:
        """Raise `FairmapError` if `save` would refuse this map. It may be called before fitting."""
        refuse_unsafe_saving(self, overrides_transform=type(self).transform is not BaseMap.transform)

    @classmethod
    def from_fitted_map(cls, fitted: FittedMap) -> Self:
        """Return a fitted estimator of this class that holds a loaded map."""
        return rebuild_estimator(cls, fitted)

    @property
    def fitted_map_(self) -> FittedMap:
        """The steps and everything else that is needed to map rows, with the current `adjustable` keywords."""
        check_is_fitted(self)
        self.check_settings()
        steps = list(map(self._adjusted_step, self._fitted.steps))
        return replace(self._fitted, steps=steps, provenance=self._provenance())

    @property
    def needs_groups(self) -> bool:
        """Whether applying the map needs the sensitive columns."""
        return self.fitted_map_.needs_groups

    def mapper(self) -> TableMapper:
        """Return the object that does the work of `transform`. It can be sent to other processes."""
        return TableMapper(self.fitted_map_, *(getattr(self, name) for name in APPLYING_OPTIONS))

    def settings(self) -> dict[str, Any]:
        """Return the keywords that define the method: all but the roles, the seed and the options for applying."""
        others = {*Roles.__annotations__, *APPLYING_OPTIONS, "random_state"}
        return {name: value for name, value in self.get_params().items() if name not in others}

    def facts(self) -> dict[str, Any]:
        """Return the figures about this fit that the report and ``fairmap inspect`` show."""
        return {"transport_cost": round(self.transport_cost_, 4), "risk_term": round(self.risk_term_, 4)}

    def with_groups(self, frame: pd.DataFrame, sensitive_features: Any) -> pd.DataFrame:
        """Return the frame with `sensitive_features`, if they are given, added as its sensitive columns.

        Raises `FairmapError` if the map was fitted with `sensitive_features`, needs the groups, and is given none.
        """
        names = self.schema_.roles.sensitive
        if sensitive_features is not None:
            return with_columns(frame, sensitive_features, "sensitive_features", names)[0]
        if (
            names
            and names[0] in self._added_columns
            and not Header(frame).find(names[0])
            and self.needs_groups
        ):
            raise FairmapError(
                "This map needs each row's group, so pass `sensitive_features` to transform. A Pipeline passes it on "
                "only after sklearn.set_config(enable_metadata_routing=True). cross_val_predict and named scorers such "
                "as 'roc_auc' never pass it on, so for those, keep the groups in X and name them with `sensitive`."
            )
        return frame

    def _provenance(self) -> Provenance:
        """Return what a map file must record for `from_fitted_map` to rebuild this estimator."""
        class_names = [cls.__name__ for cls in type(self).__mro__ if issubclass(cls, BaseMap)]
        attributes = {name: getattr(self, name) for name in self.saved_attributes}
        return Provenance(class_names, self.settings(), attributes | {"added_columns": self._added_columns})

    def _set_fitted_map(self, fitted: FittedMap) -> Self:
        """Store a map that was just fitted or loaded, and set the attributes that derive from it."""
        self._fitted = fitted
        self.schema_ = fitted.schema
        self.seed_ = int(fitted.seed)
        self.groups_ = fitted.schema.groups.keys
        self.risk_term_ = self.transport_cost_**0.5
        self._set_features_in()
        return self
