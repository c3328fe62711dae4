"""Assemble the table that a map is fitted on from the arguments of `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats
from fairmap.messages import FairmapError, listed
from fairmap.table.cells import Cells
from fairmap.table.frames import to_pandas
from fairmap.table.given import as_columns, with_columns
from fairmap.table.roles import EXCLUSIVE_ROLES, Header, Roles, as_list
from fairmap.table.table import Table
from fairmap.table.weights import checked_weights, weights_of

_ROWS_A_CLASS = (
    10  # with fewer, two unrelated columns could part the rows alike, as any two without repeats do
)


@dataclass(frozen=True)
class FitInput:
    table: Table
    settings: dict[str, Any]  # the map's keywords, with the roles of the added columns
    added: list[str]  # the columns that were passed beside `X`
    label_is_target: bool  # the label is the `y` of a model, which must not be handed it as a feature

    @classmethod
    def of(cls, X: Any, y: Any, sensitive_features: Any, settings: Mapping[str, Any]) -> "FitInput":
        original = frame = to_pandas(X)[0]
        header, settings, is_target = Header(frame), dict(settings), False
        if sensitive_features is not None:
            names = as_list(settings["sensitive"])
            if in_table := [name for name in names if header.find(name)]:
                raise FairmapError(
                    f"Give the groups once: as the column {listed(in_table)} or as `sensitive_features`."
                )
            frame, settings["sensitive"] = with_columns(
                frame, sensitive_features, "sensitive_features", names
            )
        targets = [] if y is None else as_columns(y, "y", frame.index)
        taken = {header.find(name) for role in EXCLUSIVE_ROLES for name in as_list(settings[role])}
        if settings["label"] is None and len(targets) == 1:
            # X may hold the label unnamed, and would hand it to the model.
            twins = (
                n
                for n, label in header.labels.items()
                if n not in taken and _is_same(frame[label], targets[0])
            )
            settings["label"] = next(twins, None)
        label = None if settings["label"] is None else header.find(settings["label"])
        if label is not None:
            is_target = any(_determines(frame[header.labels[label]], target) for target in targets)
        elif len(targets) == 1:
            target = targets[0].rename(None) if header.find(targets[0].name) else targets[0]
            frame, (settings["label"],) = with_columns(frame, target, "y", as_list(settings["label"]))
            is_target = True
        added = [str(name) for name in frame.columns[original.shape[1] :]]
        return cls(Table(frame, settings["decimal"], settings["date_order"]), settings, added, is_target)

    def weights(self, sample_weight: Any) -> Floats | None:
        name, rows = self.settings["weight"], len(self.table)
        if sample_weight is None and name is None:
            return None
        if sample_weight is not None and name is not None:
            raise FairmapError("Give the weights once: as `weight` or as `sample_weight`.")
        if sample_weight is None:
            weights = weights_of(self.table, Roles.resolve(self.table.header, {"weight": name}))
        elif (weights := np.asarray(sample_weight, float)).shape != (rows,):
            raise FairmapError(
                f"`sample_weight` needs one number for each of {rows:,} rows, not {weights.shape}."
            )
        if not checked_weights(weights, "`sample_weight`").any():
            raise FairmapError("All the weights are zero, so there is nothing to fit.")
        return weights


def _determines(label: pd.Series, target: pd.Series) -> bool:
    """Whether the target follows from the label, as `hired == "yes"` does from `hired`."""
    codes = [pd.factorize(column[label.notna().to_numpy()])[0] for column in (label, target)]
    return bool(pd.Series(codes[1]).groupby(codes[0]).nunique().max() <= 1)


def _is_same(column: pd.Series, target: pd.Series) -> bool:
    """Whether a column is the target: in the same words, or as another coding of the same few classes."""
    first, second = Cells(column), Cells(target)
    is_recoded = len(second.objects) > 1 and second.counts.mean() >= _ROWS_A_CLASS
    return np.array_equal(first.index, second.index) and (is_recoded or first.texts == second.texts)
