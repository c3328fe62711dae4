"""What all maps share: roles, reading and writing cells, seeding, partial repair and saving."""

import copy
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.embedding import Embedding
from fairmap.encoding.schema import Parsed, Schema
from fairmap.messages import FairmapError, listed, notice, quoted, tracked
from fairmap.randomness import Draws
from fairmap.storage.mapfile import SavedMap, write_map
from fairmap.table.drift import Outside
from fairmap.table.frames import to_pandas
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table
from fairmap.transport.partial import PARTIALS, in_part

Model = TypeVar("Model")
Piece = TypeVar("Piece")
Name = str | int
Names = Name | Sequence[Name] | None

TARGETS = ("privileged", "barycenter")
_COSTED_ROWS = 1000
_MOST_THREADS = 4
_BLOCK = 16_384  # rows moved at a time, which bounds the working memory


@dataclass(kw_only=True, eq=False, repr=False)
class BaseMap(TransformerMixin, BaseEstimator, Generic[Model]):
    """The keywords of every map. Columns are named inside the table, or numbered in an array.

    Parameters
    ----------
    sensitive : the column, or columns, that make the groups.
    privileged : the target group's value in each sensitive column.
    cut : ``{"age": [25, 60]}`` makes bands from a sensitive number.
    group : ``{"race": {"White": ["White"]}}`` merges values or bands; the rest form the group "other".
    label, favourable : the outcome's column, carried unchanged, and its good value.
    map_label : map the label too.
    id : a column that is carried, and that alone keys each row's random draws.
    keep : columns that are carried and not read.
    fixed : columns that stay as they are, and that the others are mapped given.
    drop : columns to leave out.
    categorical, numeric : columns to read as categories, or as continuous amounts.
    decimal, date_order : settle text such as ``1,234`` (``","`` or ``"."``) and ``01/02/2024``
        (``"day-first"`` or ``"month-first"``).
    amount, partial : how much to repair, from 0 to 1: that share of the rows (``"random"``), or every row
        that part of the way (``"geometric"``). Both may be changed after fitting.
    keep_sensitive : leave the sensitive columns in the output.
    allow_drift : map a table even if most of a column lies outside what was fitted.
    store_rows : allow `save` for a method that needs training rows.
    random_state : the seed. By default one is drawn from the system and kept in the map.

    Attributes
    ----------
    groups_ : each group's values of the sensitive columns, the privileged group first.
    transport_cost_ : the mean squared distance that a full repair moves a row, on up to 1,000 training rows.
        Numbers count in standard deviations, and another category as two.
    risk_term_ : its root. The repair adds at most 2 sqrt(2) K times this to the Bayes risk of a label whose
        probability is K-Lipschitz in those units (Gordaliza et al., 2019).
    """

    sensitive: Names = None
    privileged: Any = None
    cut: Mapping[Name, float | Sequence[float]] | None = None
    group: Mapping[Name, Mapping[str, Any]] | None = None
    label: Name | None = None
    favourable: Any = None
    map_label: bool = False
    id: Name | None = None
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

    holds_rows: ClassVar[bool] = False
    #: The settings that take one of a few words.
    choices: ClassVar[dict[str, Sequence[str]]] = {"partial": PARTIALS}
    adjustable: ClassVar[tuple[str, ...]] = (
        "amount",
        "partial",
        "keep_sensitive",
        "allow_drift",
        "decimal",
        "date_order",
    )

    @property
    def needs_groups(self) -> bool:
        """Whether applying needs the sensitive columns."""
        return True

    def _fit(self, sample: Dataset, rng: np.random.Generator) -> Model:
        """Learn a `stored` record that holds all that `_move` needs."""
        raise NotImplementedError

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        """The rows' images under a full repair. `groups` is all zeros unless the method needs it."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map from a table. `y` is ignored: a label is named by `label`."""
        self._check_settings()
        table = Table(to_pandas(X)[0], self.decimal, self.date_order)
        seed = self.new_seed()
        # The matrices are small, so more threads only add waiting, and would make sums vary by machine.
        with threadpool_limits(1, "blas"):
            schema, sample = Schema.learn(table, Roles.resolve(table.header, self.get_params()))
            model = self._fit(sample, np.random.default_rng(seed))
            self._adopt(schema, model, seed, 0)
            return self._adopt(schema, model, seed, self._transport_cost(sample))

    def transform(self, X: Any) -> Any:
        """Map a pandas, polars, Arrow or Dask table, an array, or one record as a dict, and return the same kind."""
        check_is_fitted(self)
        if hasattr(X, "map_partitions"):
            written = self.schema_.written_labels(Header(X), keep_sensitive=self.keep_sensitive)
            return X.map_partitions(self.transform, meta=X._meta[written], enforce_metadata=False)
        frame, rebuild = to_pandas(X, self.schema_.names)
        self._check_width(X, frame)
        (mapped,) = self.transform_chunks([frame], lone=isinstance(X, Mapping))
        return rebuild(mapped)

    def transform_chunks(
        self, frames: Iterable[pd.DataFrame], *, lone: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Map the pieces of a table too large to hold. No two should have the same index labels."""
        return self.watching_drift(self.transform_chunk(frame, lone=lone) for frame in frames)

    def watching_drift(self, results: Iterable[tuple[Piece, Outside]]) -> Iterator[Piece]:
        """Pass mapped pieces on, wherever they were mapped. Stop at plain drift, and give the counts at the end."""
        outside = Outside(self.schema_.columns)
        for mapped, counted in results:
            outside.add(counted)
            if not self.allow_drift and self.amount:
                outside.refuse_drift()
            yield mapped
        outside.report()

    def transform_chunk(self, frame: pd.DataFrame, *, lone: bool = False) -> tuple[pd.DataFrame, Outside]:
        """One piece mapped, with its count of cells outside the fitted values. `lone` ignores the index."""
        self._check_settings()
        parsed = self.schema_.parse(Table(frame, self.decimal, self.date_order))
        after = self.images(parsed, lone=lone) if self.amount else None
        mapped = self.schema_.write(parsed, after, keep_sensitive=self.keep_sensitive)
        return mapped, Outside(self.schema_.columns, parsed.values)

    def images(self, parsed: Parsed, *, lone: bool = False) -> Floats:
        return self.mapped_values(parsed.values, self._members(parsed.table), self._draws(parsed, lone=lone))

    def adjusted(self, **settings: Any) -> Self:
        """The same fitted map, with other values for settings that need no new fit."""
        if fitted_in := [name for name in settings if name not in self.adjustable]:
            raise FairmapError(
                f"{listed(fitted_in)} cannot be set on a fitted map. These can: {listed(self.adjustable)}."
            )
        other = copy.copy(self).set_params(**settings)
        other._check_settings()
        return other

    def mapped_values(self, before: Floats, groups: Ints, draws: Draws) -> Floats:
        """`transform` on the schema's own arrays."""
        after, schema = before.copy(), self.schema_

        def move(start: int) -> None:
            rows = slice(start, start + _BLOCK)
            values = schema.fold(before[rows])
            images = self._move(values, groups[rows], draws[rows])
            images = in_part(schema.variables, values, images, self.amount, self.partial, draws[rows])
            after[rows] = schema.unfold(before[rows], images, draws[rows])

        if len(before) <= _BLOCK:
            move(0)
            return after
        # NumPy lets other threads run while it works, and blocks share out better than small matrices do.
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool,
        ):
            starts = range(0, len(before), _BLOCK)
            list(zip(tracked("Mapping", starts), pool.map(move, starts), strict=True))
        return after

    def check_saveable(self) -> None:
        if self.holds_rows and not self.store_rows:
            raise FairmapError(
                "This method needs training rows to map new ones, so its file would hold people's data. "
                "Pass --store-rows to save it anyway, or use the sequential method, which stores no rows."
            )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the map to a file, whole or not at all. `fairmap.load` reads it."""
        check_is_fitted(self)
        self.check_saveable()
        write_map(
            path,
            SavedMap(
                type(self).__name__,
                self.settings(),
                str(self.seed_),
                self.schema_,
                self.model_,
                self.transport_cost_,
            ),
        )

    def settings(self) -> dict[str, Any]:
        """The keywords that make this map what it is, apart from the roles and the seed."""
        # Each later `apply` says for itself how to read its table, and what to keep and allow.
        others = {
            *Roles.__annotations__,
            "random_state",
            "keep_sensitive",
            "allow_drift",
            "decimal",
            "date_order",
        }
        return {name: value for name, value in self.get_params().items() if name not in others}

    def facts(self) -> dict[str, Any]:
        """What a reader of the report should know of this fit."""
        return {"transport_cost": round(self.transport_cost_, 4), "risk_term": round(self.risk_term_, 4)}

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Any:
        check_is_fitted(self)
        names = self.schema_.names
        given = list(names if input_features is None else input_features)
        if len(given) != len(names):
            raise FairmapError(f"input_features should have length equal to the {len(names)} fitted columns.")
        if hasattr(self, "feature_names_in_") and given != names:
            raise FairmapError("input_features is not equal to feature_names_in_.")
        written = self.schema_.output_names(keep_sensitive=self.keep_sensitive)
        return np.array([given[names.index(name)] for name in written], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _transport_cost(self, sample: Dataset) -> float:
        embedding = Embedding.learn(sample.variables, sample.values)
        sample = sample.at_most(_COSTED_ROWS, np.random.default_rng(0))
        draws = Draws.numbered(self.seed_, len(sample.groups))
        images = self._move(sample.values, sample.groups * self.needs_groups, draws)
        before, after = (embedding.points(sample.variables, values) for values in (sample.values, images))
        costs = np.bincount(sample.groups, ((before - after) ** 2).sum(axis=1)) / np.bincount(sample.groups)
        return float(sample.shares @ costs)

    def _adopt(self, schema: Schema, model: Model, seed: int, transport_cost: float) -> Self:
        self.schema_, self.model_, self.seed_ = schema, model, seed
        self.transport_cost_, self.risk_term_ = transport_cost, transport_cost**0.5
        self.groups_ = schema.groups.keys
        self.n_features_in_ = len(schema.names)
        if schema.names != [str(k) for k in range(len(schema.names))]:
            self.feature_names_in_ = np.array(schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _check_settings(self) -> None:
        if not isinstance(self.amount, Real) or not 0 <= self.amount <= 1:
            raise FairmapError(f"--amount is a number from 0 to 1, not {quoted(self.amount)}.")
        for field in fields(self):
            value, kind = getattr(self, field.name), type(field.default)
            if kind is bool and not isinstance(value, bool | np.bool_):
                raise FairmapError(f"{field.name} is true or false, not {quoted(value)}.")
            if kind is int and not (isinstance(value, Integral) and int(value) > 0):
                raise FairmapError(f"{field.name} is a whole number from 1 up, not {quoted(value)}.")
            if kind is float and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise FairmapError(f"{field.name} is a number from 0 up, not {quoted(value)}.")
        for name, words in self.choices.items():
            if getattr(self, name) not in words:
                raise FairmapError(f"{name} is one of {listed(words)}, not {quoted(getattr(self, name))}.")

    def _check_width(self, X: Any, frame: pd.DataFrame) -> None:
        if isinstance(X, np.ndarray | list) and frame.shape[1] != self.n_features_in_:
            raise FairmapError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. An array's columns are matched by position."
            )

    def new_seed(self) -> int:
        if self.random_state is None:
            return secrets.randbits(64)
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        if not isinstance(self.random_state, Integral) or self.random_state < 0:
            raise FairmapError(f"--seed is a whole number from 0 up, not {quoted(self.random_state)}.")
        return int(self.random_state)

    def _members(self, table: Table) -> Ints:
        if not self.needs_groups:
            return np.zeros(len(table), np.int64)
        if absent := [name for name in self.schema_.roles.sensitive if table.header.find(name) is None]:
            raise FairmapError(
                f"This map needs each row's group, and the table has no column {listed(absent)}. Add it, or "
                "fit with --method blind (BlindMap), which needs no sensitive column when it is applied."
            )
        return self.schema_.groups.assign(table)

    def _draws(self, parsed: Parsed, *, lone: bool) -> Draws:
        place = [] if lone or self.schema_.roles.id is not None else [parsed.table.index_keys()]
        return Draws.keyed(self.seed_, self.schema_.row_keys(parsed.table, parsed.values), *place)


def may_store(fitted: BaseMap[Any]) -> bool:
    """Whether a command that writes other results too should write this map. Says so where it should not."""
    if fitted.holds_rows and not fitted.store_rows:
        notice("No map file is written: this method's would hold training rows. --store-rows allows that.")
        return False
    return True
