"""`MapEstimator`: what every estimator does with a fitted map, however that map was fitted.

It transforms, explains, exports and saves, and follows scikit-learn's protocol for transformers.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fairmap.encoding.binning import FEWEST_ROWS_TO_HIDE
from fairmap.messages import FairmapError, listed, notice
from fairmap.methods.estimator import TableEstimator
from fairmap.methods.settings import BOOLEAN, Constraints
from fairmap.storage.mapfile import write_map
from fairmap.table.frames import as_container, to_pandas
from fairmap.table.given import with_columns
from fairmap.table.roles import Header, Roles
from fairmap.transport.explanation import Explanation, explain_record
from fairmap.transport.fitted_map import FittedMap, Provenance
from fairmap.transport.step import Step
from fairmap.transport.table_mapper import TableMapper

#: The keywords that are chosen each time a map is applied, and so are not saved. `TableMapper` takes them in order.
APPLYING_OPTIONS = ("decimal", "date_order", "keep_sensitive", "allow_drift")


@dataclass(kw_only=True, eq=False, repr=False)
class MapEstimator(TransformerMixin, TableEstimator, auto_wrap_output_keys=None):
    """The base class of every estimator whose `fit` gives a map that can be applied to new rows and saved.

    Refer to a column of a table by its name, and to a column of an array by its position. A column that is given no
    role is mapped. A column that is *carried* is copied to the output unchanged.

    Parameters
    ----------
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
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The names of the columns seen in `fit`. It is defined only if they had names.
    """

    allow_drift: bool = False
    store_rows: bool = False

    parameter_constraints: ClassVar[Constraints] = {"allow_drift": BOOLEAN, "store_rows": BOOLEAN}
    #: Whether the method's steps hold training rows. This is known before fitting, so a command can refuse early.
    holds_rows: ClassVar[bool] = False
    #: The keywords that can be changed without fitting again. `_adjusted_step` passes their values to the steps.
    adjustable: ClassVar[tuple[str, ...]] = APPLYING_OPTIONS
    #: The fitted attributes that a map file keeps. They may hold only numbers, text, lists and dicts.
    saved_attributes: ClassVar[tuple[str, ...]] = ()
    #: The roles that fitting changes in the schema. `settings` records these as the user gave them.
    changed_roles: ClassVar[tuple[str, ...]] = ()

    # With metadata routing enabled, a Pipeline passes `sensitive_features` on without a call to `set_fit_request`.
    __metadata_request__fit = __metadata_request__transform = {"sensitive_features": True}  # noqa: RUF012

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn's `set_output` wrapper is turned off. It names the output's columns by position, which would
        # mislabel a table whose columns are in another order than in `fit`.
        super().__init_subclass__(**{"auto_wrap_output_keys": None} | options)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> Self:
        """Learn a map from a table, and pass it to `_set_fitted_map`. `BaseMap.fit` describes the arguments."""
        raise NotImplementedError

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
        if hasattr(X, "map_partitions"):
            if sensitive_features is not None:
                raise FairmapError(
                    "`sensitive_features` cannot be used with a Dask table. Add the sensitive columns to the table."
                )
            return mapper.map_dask(X)
        frame, rebuild = self._frame(X, sensitive_features)
        mapped = mapper.map_frame(frame, by_index=not isinstance(X, Mapping))
        # The output type is chosen by `set_output`, or else by scikit-learn's global configuration.
        chosen = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        return rebuild(mapped) if chosen == "default" else self._in_output_container(mapped, chosen)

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
            decision, the values of ``terms`` add up to the corrected ``score``, ``decided_by`` is "model" or
            "correction", and a decline has ranked ``reasons``. Printing it gives the same in words.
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
        estimator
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
        """Raise `FairmapError` if a map file would hold people's data without permission, or would give other rows.

        It may be called before fitting. In that case the size of the training table is not checked.
        """
        if self.holds_rows and not self.store_rows:
            raise FairmapError(
                "This method needs training rows to map new ones, so its file would hold people's data. "
                "Pass `store_rows=True` to save it anyway, or use the sequential method, which stores no rows."
            )
        if hasattr(self, "schema_") and not self.store_rows:
            rows = sum(self.schema_.groups.counts)
            if rows < FEWEST_ROWS_TO_HIDE:
                raise FairmapError(
                    f"This map was fitted on only {rows} rows, so its file would hold those people's own values. "
                    f"Pass `store_rows=True` to save it anyway, or fit it on at least {FEWEST_ROWS_TO_HIDE} rows."
                )
        if type(self).transform is not MapEstimator.transform:
            raise FairmapError(
                f"{type(self).__name__} has its own `transform`. A map file holds no code, so the loaded map "
                "would give different rows. Move the change into a step that `_fit` returns, or save the object with "
                "pickle."
            )

    @classmethod
    def from_fitted_map(cls, fitted: FittedMap) -> Self:
        """Return a fitted estimator that holds a loaded map. Saved keywords that the class lacks are ignored."""
        known, saved = cls().get_params(), asdict(fitted.schema.roles) | fitted.provenance.settings
        estimator = cls(**{name: value for name, value in saved.items() if name in known})
        for name in cls.saved_attributes:
            setattr(estimator, name, fitted.provenance.attributes.get(name))  # an older file may lack it
        return estimator._set_fitted_map(fitted)

    @property
    def fitted_map_(self) -> FittedMap:
        """The steps and everything else that is needed to map rows, with the current `adjustable` keywords."""
        check_is_fitted(self)
        self.check_settings()
        steps = list(map(self._adjusted_step, self._fitted.steps))
        return replace(self._fitted, steps=steps, provenance=self._provenance(self._added_columns))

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
        settings = {name: value for name, value in self.get_params().items() if name not in others}
        return settings | {name: getattr(self, name) for name in self.changed_roles}

    def facts(self) -> dict[str, Any]:
        """Return the figures about this fit that the report and ``fairmap inspect`` show."""
        return {}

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

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the type of table that `transform` returns.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            "default" returns the same type as the input. The others return a data frame with the columns of
            `get_feature_names_out`, in that order, apart from a label that the input lacks. None changes nothing.

        Returns
        -------
        self
        """
        if transform is not None:
            # scikit-learn's `clone` copies the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Any:
        """Return the names of the output columns, in the order of the training table.

        Parameters
        ----------
        input_features : list of str, optional
            Names for the columns of the training table. If that table had names, these must equal them.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        names = self._input_names
        given = list(names if input_features is None else input_features)
        # scikit-learn's estimator checks look for the opening words of these two messages.
        if len(given) != len(names):
            raise FairmapError(
                f"input_features should have length equal to the number of fitted columns, {len(names)}, "
                f"but it has {len(given)} names."
            )
        if hasattr(self, "feature_names_in_") and given != names:
            raise FairmapError(
                f"input_features is not equal to feature_names_in_. Leave it out, or pass {listed(names)}."
            )
        written = self.schema_.output_names(keep_sensitive=self.keep_sensitive) + self._fitted.added_names
        return np.array([given[names.index(name)] if name in names else name for name in written], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _adjusted_step(self, step: Step) -> Step:
        """Return a fitted step with the current values of the `adjustable` keywords."""
        return step

    def _provenance(self, added_columns: list[str]) -> Provenance:
        """Return what a map file must record for `from_fitted_map` to rebuild this estimator."""
        class_names = [cls.__name__ for cls in type(self).__mro__ if MapEstimator in cls.__mro__[1:]]
        attributes = {name: getattr(self, name) for name in self.saved_attributes}
        return Provenance(class_names, self.settings(), attributes | {"added_columns": added_columns})

    def _set_fitted_map(self, fitted: FittedMap) -> Self:
        """Store a map that was just fitted or loaded, and set the attributes that derive from it."""
        self._fitted = fitted
        # The schema's columns that came from `y` or `sensitive_features`, and those of the `X` that was fitted.
        self._added_columns: list[str] = fitted.provenance.attributes.get("added_columns", [])
        self._input_names = names = [name for name in fitted.schema.names if name not in self._added_columns]
        self.schema_ = fitted.schema
        self.seed_ = int(fitted.seed)
        self.groups_ = fitted.schema.groups.keys
        self.n_features_in_ = len(names)
        # An array's columns are named "0", "1" and so on, which do not count as names.
        if names != [str(k) for k in range(len(names))]:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _frame(self, X: Any, sensitive_features: Any) -> tuple[pd.DataFrame, Callable[[pd.DataFrame], Any]]:
        """Return new rows as a frame with their groups, and a function that turns a frame into the type of `X`."""
        check_is_fitted(self)
        if isinstance(X, np.ndarray | list) and (width := to_pandas(X)[0].shape[1]) != self.n_features_in_:
            raise FairmapError(
                f"X has {width} features, but {type(self).__name__} is expecting {self.n_features_in_} features as "
                "input. An array's columns are matched by position, so pass the same columns as in `fit`."
            )
        frame, rebuild = to_pandas(X, self._input_names)
        return self.with_groups(frame, sensitive_features), rebuild

    def _in_output_container(self, mapped: pd.DataFrame, container: str) -> Any:
        """Return a mapped frame as the chosen output type, with the names and order of `get_feature_names_out`."""
        header = Header(mapped)
        columns = {}
        for name in self.get_feature_names_out():
            if table_name := header.find(name):
                columns[name] = mapped[header.labels[table_name]]
        return as_container(pd.DataFrame(columns), container)


def may_store(fitted: MapEstimator) -> bool:
    """Return whether a map can be saved, and give a notice with the reason if it cannot.

    This is for commands that have other results to write, and so should not fail because of the map.
    """
    try:
        fitted.check_saveable()
    except FairmapError as error:
        notice(f"No map file is written. {error}")
        return False
    return True
