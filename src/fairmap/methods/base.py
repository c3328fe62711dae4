"""The scikit-learn face of a map. A method supplies `_fit`, which turns a dataset into steps."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from fairmap.encoding.binning import FEWEST_ROWS_TO_HIDE
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.profile import Profile
from fairmap.messages import FairmapError, listed, notice
from fairmap.methods.docstrings import with_inherited_sections
from fairmap.methods.inputs import FitInput
from fairmap.methods.settings import check_settings, seed_from
from fairmap.models.density import fit_density
from fairmap.models.schema import learn_schema
from fairmap.models.settings import FitSettings
from fairmap.models.transport_cost import transport_cost
from fairmap.storage.mapfile import write_map
from fairmap.table.frames import as_container, to_pandas
from fairmap.table.given import with_columns
from fairmap.table.people import person_column, share_in_crowds
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table
from fairmap.transport.fitted_map import FittedMap, Provenance
from fairmap.transport.keying import Keying, PersonKeys
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PARTIALS, PartialRepair
from fairmap.transport.schema import Schema
from fairmap.transport.step import Step
from fairmap.transport.table_mapper import TableMapper

Name = str | int
Names = Name | Sequence[Name] | None

TARGETS = ("privileged", "barycenter")
VARIANTS = ("default", "paper")
# Of the rows. Where fewer share their record with a crowd, the shared draws hardly show between the groups.
_MOST_IN_CROWDS = 0.2
# Each application says these for itself, so they are not saved.
_APPLYING_OPTIONS = ("decimal", "date_order", "keep_sensitive", "allow_drift")


@dataclass(kw_only=True, eq=False, repr=False)
class BaseMap(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """What every map shares.

    Columns are named inside the table, or numbered in an array.

    Parameters
    ----------
    sensitive : str, int or list of them
        The column that holds the groups to hide. Several make intersectional groups.
    privileged : value or list of values, optional
        The target group's value in each sensitive column. By default, the large group with the highest
        favourable rate, or else the largest.
    cut : dict, optional
        Makes bands from a sensitive number, as ``{"age": [25, 60]}`` does.
    group : dict, optional
        Merges values or bands, as ``{"race": {"White": ["White"]}}`` does. The rest form the group "other".
    label : str or int, optional
        The outcome's column. It is carried unchanged, and may be absent when applying.
    favourable : value, optional
        The label's good value.
    map_label : bool, default=False
        Map the label too.
    id : str or int, optional
        A column that is carried, and that alone keys each row's random draws.
    weight : str or int, optional
        A column of survey weights. It is carried, and the groups are made alike under those weights.
    keep : str, int or list of them, optional
        Columns that are carried and not read.
    fixed : str, int or list of them, optional
        Columns that stay as they are, and that the others are mapped given.
    drop : str, int or list of them, optional
        Columns to leave out.
    categorical, numeric : str, int or list of them, optional
        Columns to read as categories, or as continuous amounts, whatever they look like.
    decimal : {".", ","}, optional
        Settles text such as ``1,234``.
    date_order : {"day-first", "month-first"}, optional
        Settles text such as ``01/02/2024``.
    amount : float, default=1.0
        How much to repair, from 0 to 1. It may be changed after fitting.
    partial : {"random", "geometric"}, default="random"
        Repair that share of the rows, or move every row that part of the way. It may be changed after fitting.
    keep_sensitive : bool, default=False
        Leave the sensitive columns in the output.
    allow_drift : bool, default=False
        Map a table even if most of a column, or a far value, lies outside what was fitted.
    store_rows : bool, default=False
        Let the map hold people's own data: training rows, for a method that needs them to be saved, and numbers
        that under five people share, which makes mapped rows look a little more real.
    random_state : int or RandomState, optional
        The seed. By default a secret one is drawn, and kept in the map.

    Attributes
    ----------
    groups_ : list of tuple
        Each group's values of the sensitive columns, the privileged group first.
    transport_cost_ : float
        The mean squared distance that a full repair moves a row, on up to 1,000 training rows. Numbers count
        in standard deviations, and another category as two.
    risk_term_ : float
        Its root. The repair adds at most 2 sqrt(2) K times this to the Bayes risk of a label whose probability
        is K-Lipschitz in those units (Gordaliza et al., 2019).
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they had any.
    """

    sensitive: Names = None
    privileged: Any = None
    cut: Mapping[Name, float | Sequence[float]] | None = None
    group: Mapping[Name, Mapping[str, Any]] | None = None
    label: Name | None = None
    favourable: Any = None
    map_label: bool = False
    id: Name | None = None
    weight: Name | None = None
    keep: Names = None
    fixed: Names = None
    drop: Names = None
    categorical: Names = None
    numeric: Names = None
    decimal: str | None = None
    date_order: str | None = None
    amount: float = 1.0
    partial: str = "random"
    keep_sensitive: bool = False
    allow_drift: bool = False
    store_rows: bool = False
    random_state: int | np.random.RandomState | None = None

    #: The thresholds of fitting. An ablation subclasses a method to give it others.
    fit_settings: ClassVar[FitSettings] = FitSettings()
    #: Whether the method's steps hold training rows. It is known before fitting, so a command can refuse early.
    holds_rows: ClassVar[bool] = False
    #: Whether `_fit` heeds the dataset's weights. A method that does not refuses them.
    takes_weights: ClassVar[bool] = False
    #: Whether a value far outside the fitted range stays as it is, in every group.
    keeps_outliers: ClassVar[bool] = True
    #: People who share a record get one draw if each is sent alone. Up to this share of the table, that does no harm.
    harmless_crowd: ClassVar[float] = 0.0
    #: The settings that take one of a few words.
    choices: ClassVar[dict[str, Sequence[str]]] = {"partial": PARTIALS}
    #: The settings that need no new fit. `_adjusted_step` carries them into the steps.
    adjustable: ClassVar[tuple[str, ...]] = ("amount", "partial", *_APPLYING_OPTIONS)
    #: The attributes that fitting sets and a map file keeps. Each is made of numbers, text, lists and dicts.
    saved_attributes: ClassVar[tuple[str, ...]] = ("transport_cost_",)

    # With scikit-learn's metadata routing on, a Pipeline passes the groups without being asked to.
    __metadata_request__fit = __metadata_request__transform = {"sensitive_features": True}  # noqa: RUF012

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn's wrapper names the output's columns by position, which mislabels a reordered table.
        super().__init_subclass__(**{"auto_wrap_output_keys": None} | options)
        cls.__doc__ = with_inherited_sections(cls.__doc__ or "", cls.__mro__[1].__doc__ or "")

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """The steps of a full repair."""
        raise NotImplementedError

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        roles = Roles.resolve(table.header, settings)
        return learn_schema(table, roles, self.fit_settings, store_rows=self.store_rows)

    def _keying(self, table: Table, schema: Schema, data: Dataset) -> Keying | None:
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
            It holds the columns that the roles name.
        y : array, optional
            The outcome that a model will learn. It serves as the label if `X` holds none. A label that was given
            as `y` too is left out of the output, so that a `Pipeline` cannot hand it to the model.
        sample_weight : array, optional
            A weight for each row, in place of a `weight` column.
        sensitive_features : array, series or table, optional
            Each row's group, in place of `sensitive` columns in `X`.

        Returns
        -------
        self
        """
        check_settings(self, self.choices)
        if not self.takes_weights and (sample_weight is not None or self.weight is not None):
            raise FairmapError(
                f"{type(self).__name__} cannot take weights. Leave `weight` out, or use the method sequential, blind, "
                "certified, score, barycenter or dirm."
            )
        given, seed = FitInput.of(X, y, sensitive_features, self.get_params()), seed_from(self.random_state)
        table, weights, self._added_columns = given.table, given.weights(sample_weight), given.added
        if weights is not None and not weights.all():
            table, weights = table.like(table.frame[weights > 0]), weights[weights > 0]
        # The matrices are small, so more threads only add waiting, and would make sums vary by machine.
        with threadpool_limits(1, "blas"):
            schema, data = self._read(table, given.settings)
            if given.label_is_target and schema.roles.label:
                schema = replace(schema, left_out=schema.left_out | {schema.roles.label: "it was given as y"})
            data = data if weights is None else data.weighted(weights)
            if schema.roles.label and data.label is None and getattr(self, "keep_rank", False):
                notice(
                    "The label has several classes. To keep people's ranks, name the good one with `favourable`."
                )
            steps = self._fit(data, np.random.default_rng(seed))
            self.transport_cost_ = transport_cost(steps, data, seed)
        parsed = schema.parse(table)
        profile = Profile.of(schema.columns, parsed.values, data.groups, data.people, data.weights)
        steps = [
            *steps,
            *[KeepOutliers.around(schema.variables)] * self.keeps_outliers,
            PartialRepair(self.amount, self.partial),
        ]
        fitted = FittedMap(
            schema, steps, str(seed), self._keying(table, schema, data), self._provenance(), profile
        )
        keys = fitted.row_rng(parsed, by_index=False).keys
        is_coarse = share_in_crowds(keys, data.people, self.harmless_crowd) > _MOST_IN_CROWDS
        return self._holding(replace(fitted, needs_id_alone=is_coarse))

    def fit_transform(self, X: Any, y: Any = None, *, sensitive_features: Any = None, **options: Any) -> Any:
        """`fit`, and then `transform` of the same rows.

        Parameters
        ----------
        X, y, sensitive_features, **options
            As for `fit`.

        Returns
        -------
        What `transform` returns.
        """
        groups = {} if sensitive_features is None else {"sensitive_features": sensitive_features}
        return self.fit(X, y, **groups, **options).transform(X, **groups)

    def transform(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Map a table's rows.

        Parameters
        ----------
        X : pandas, polars, Arrow or Dask table, array, or one record as a dict
            Columns are matched by name, and an array's by position.
        sensitive_features : array, series or table, optional
            Each row's group, in place of the sensitive columns in `X`.

        Returns
        -------
        The same kind of table, with its rows and columns in their own order, less the sensitive columns.
        """
        mapper, config = self.mapper(), getattr(self, "_sklearn_output_config", {})
        if isinstance(X, np.ndarray | list) and (width := to_pandas(X)[0].shape[1]) != self.n_features_in_:
            raise FairmapError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. An array's columns are matched by position."
            )
        container = config.get("transform", get_config()["transform_output"])
        if hasattr(X, "map_partitions"):
            if sensitive_features is not None:
                raise FairmapError("A Dask table must hold its sensitive columns itself.")
            return mapper.map_table(X)
        frame, rebuild = to_pandas(X, self._input_names)
        mapped = mapper.map_frame(
            self.with_groups(frame, sensitive_features), by_index=not isinstance(X, Mapping)
        )
        if container == "default":
            return rebuild(mapped)
        header = Header(mapped)
        columns = {
            name: mapped[header.labels[found]]
            for name in self.get_feature_names_out()
            if (found := header.find(name))
        }
        return as_container(pd.DataFrame(columns), container)

    def transform_chunks(self, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Map a table too large to hold, piece by piece.

        Parameters
        ----------
        frames : iterable of pandas.DataFrame
            No two should have the same index labels.

        Yields
        ------
        pandas.DataFrame
            The rows that `transform` would give for the whole table.
        """
        return self.mapper().map_chunks(frames)

    def adjusted(self, **settings: Any) -> Self:
        """The same fitted map, with other values for settings that need no new fit.

        Parameters
        ----------
        **settings
            Any of the class's `adjustable` keywords, such as ``amount``.

        Returns
        -------
        A new map. This one is not changed.
        """
        if fitted_in := [name for name in settings if name not in self.adjustable]:
            raise FairmapError(
                f"{listed(fitted_in)} cannot be set on a fitted map. These can: {listed(self.adjustable)}."
            )
        other = copy.copy(self).set_params(**settings)
        check_settings(other, other.choices)
        return other

    def save(self, path: str | PathLike[str]) -> None:
        """Write the map to a file, whole or not at all. `fairmap.load` reads it.

        Parameters
        ----------
        path : path
            The file is readable by its owner alone, since it holds the seed.
        """
        check_is_fitted(self)
        self.check_saveable()
        write_map(path, self.fitted_map_)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` returns.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            A frame has the columns of `get_feature_names_out`, in that order, less a label that was not given.

        Returns
        -------
        self
        """
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name
        return self

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Any:
        """The names of the columns that are written, in the order of the fitted table.

        Parameters
        ----------
        input_features : list of str, optional
            Names for the fitted columns.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        names = self._input_names
        given = list(names if input_features is None else input_features)
        if len(given) != len(names):
            raise FairmapError(f"input_features should have length equal to the {len(names)} fitted columns.")
        if hasattr(self, "feature_names_in_") and given != names:
            raise FairmapError("input_features is not equal to feature_names_in_.")
        written = self.schema_.output_names(keep_sensitive=self.keep_sensitive)
        return np.array([given[names.index(name)] if name in names else name for name in written], object)

    @property
    def fitted_map_(self) -> FittedMap:
        """The steps and all else that applying needs, under the present settings."""
        check_is_fitted(self)
        check_settings(self, self.choices)
        steps = list(map(self._adjusted_step, self._fitted.steps))
        return replace(self._fitted, steps=steps, provenance=self._provenance())

    @property
    def needs_groups(self) -> bool:
        """Whether applying needs the sensitive columns."""
        return self.fitted_map_.needs_groups

    def mapper(self) -> TableMapper:
        """What `transform` does, as a plain object that can be sent to other processes."""
        return TableMapper(self.fitted_map_, *(getattr(self, name) for name in _APPLYING_OPTIONS))

    def settings(self) -> dict[str, Any]:
        """The keywords that make this map what it is, apart from the roles and the seed."""
        others = {*Roles.__annotations__, *_APPLYING_OPTIONS, "random_state"}
        return {name: value for name, value in self.get_params().items() if name not in others}

    def facts(self) -> dict[str, Any]:
        """What a reader of the report should know of this fit."""
        return {"transport_cost": round(self.transport_cost_, 4), "risk_term": round(self.risk_term_, 4)}

    def check_saveable(self) -> None:
        """Raise `FairmapError` if `save` would refuse."""
        if self.holds_rows and not self.store_rows:
            raise FairmapError(
                "This method needs training rows to map new ones, so its file would hold people's data. "
                "Pass `store_rows=True` to save it anyway, or use the sequential method, which stores no rows."
            )
        is_tiny = hasattr(self, "schema_") and sum(self.schema_.groups.counts) < FEWEST_ROWS_TO_HIDE
        if is_tiny and not self.store_rows:
            raise FairmapError(
                f"A map of under {FEWEST_ROWS_TO_HIDE} rows holds its people's own values. Pass `store_rows=True` "
                "to save it anyway, or fit it on more rows."
            )
        if type(self).transform is not BaseMap.transform:
            raise FairmapError(
                f"{type(self).__name__} has its own `transform`, and a map file holds no code, so the loaded map would "
                "give other rows. Move the change into a step that `_fit` returns, or use pickle."
            )

    @classmethod
    def from_fitted_map(cls, fitted: FittedMap) -> Self:
        """The estimator that made a map, as far as this class has its keywords."""
        known = cls().get_params()
        settings = {name: value for name, value in fitted.provenance.settings.items() if name in known}
        estimator = cls(**asdict(fitted.schema.roles) | settings)
        for name in cls.saved_attributes:
            setattr(estimator, name, fitted.provenance.attributes[name])
        estimator._added_columns = fitted.provenance.attributes.get("added_columns", [])
        return estimator._holding(fitted)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _input_names(self) -> list[str]:
        """Of the columns of `X`."""
        return [name for name in self.schema_.names if name not in self._added_columns]

    def with_groups(self, frame: pd.DataFrame, sensitive_features: Any) -> pd.DataFrame:
        """The frame with the sensitive columns that were passed beside it, if any were."""
        names = self.schema_.roles.sensitive
        if sensitive_features is not None:
            return with_columns(frame, sensitive_features, "sensitive_features", names)[0]
        if names[0] in self._added_columns and not Header(frame).find(names[0]) and self.needs_groups:
            raise FairmapError(
                "This map needs each row's group: pass `sensitive_features` to transform. A Pipeline passes it on "
                "after sklearn.set_config(enable_metadata_routing=True). cross_val_predict and named scorers such as "
                "'roc_auc' never do, so for those keep the groups in X and name them with `sensitive`."
            )
        return frame

    def _provenance(self) -> Provenance:
        lineage = [cls.__name__ for cls in type(self).__mro__ if issubclass(cls, BaseMap)]
        attributes = {name: getattr(self, name) for name in self.saved_attributes}
        return Provenance(lineage, self.settings(), attributes | {"added_columns": self._added_columns})

    def _holding(self, fitted: FittedMap) -> Self:
        self._fitted, self.schema_, self.seed_ = fitted, fitted.schema, int(fitted.seed)
        self.groups_, self.risk_term_ = fitted.schema.groups.keys, self.transport_cost_**0.5
        names = self._input_names
        self.n_features_in_ = len(names)
        if names != [str(k) for k in range(len(names))]:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self


def may_store(fitted: BaseMap) -> bool:
    """Whether a command that writes other results too should write this map. Says so where it should not."""
    try:
        fitted.check_saveable()
    except FairmapError as error:
        notice(f"No map file is written. {error}")
        return False
    return True
