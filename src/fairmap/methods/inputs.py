"""Combine the arguments of `fit` into the single table that a map is fitted on."""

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

# A column counts as a recoding of the target only if the classes have this many rows on average. With fewer, two
# unrelated columns could partition the rows in the same way, as any two columns without repeated values do.
_ROWS_A_CLASS = 10


@dataclass(frozen=True)
class FitInput:
    table: Table
    settings: dict[str, Any]  # the map's keywords, updated with the roles of the added columns
    added: list[str]  # the names of the columns that were added from `y` and `sensitive_features`
    # Whether the label is also the `y` of a downstream model. If so, it must not reach that model as a feature.
    label_is_target: bool

    @classmethod
    def of(cls, X: Any, y: Any, sensitive_features: Any, settings: Mapping[str, Any]) -> "FitInput":
        """Build the input from the arguments of `fit` and the map's `settings`.

        `sensitive_features` is appended to `X` as the sensitive columns. If no label is named and a column of `X`
        equals `y`, that column becomes the label. If `X` holds no label, a one-column `y` is appended as the label.
        """
        original = frame = to_pandas(X)[0]
        header = Header(frame)
        settings = dict(settings)
        is_target = False
        if sensitive_features is not None:
            names = as_list(settings["sensitive"])
            if in_table := [name for name in names if header.find(name)]:
                raise FairmapError(
                    f"The table has the sensitive column {listed(in_table)}, and `sensitive_features` was passed "
                    "too. Give the groups once: remove the column, or leave out `sensitive_features`."
                )
            frame, settings["sensitive"] = with_columns(
                frame, sensitive_features, "sensitive_features", names
            )
        targets = [] if y is None else as_columns(y, "y", frame.index)
        has_role = {header.find(name) for role in EXCLUSIVE_ROLES for name in as_list(settings.get(role))}
        if settings["label"] is None and len(targets) == 1:
            # X may contain the target without `label` naming it. That column would leak the target to the model.
            copies_of_target = (
                column_name
                for column_name, label in header.labels.items()
                if column_name not in has_role and _is_same(frame[label], targets[0])
            )
            settings["label"] = next(copies_of_target, None)
        label = None if settings["label"] is None else header.find(settings["label"])
        if label is not None:
            is_target = any(_determines(frame[header.labels[label]], target) for target in targets)
        elif len(targets) == 1:
            target = targets[0].rename(None) if header.find(targets[0].name) else targets[0]
            frame, (settings["label"],) = with_columns(frame, target, "y", as_list(settings["label"]))
            is_target = True
        added = [str(name) for name in frame.columns[original.shape[1] :]]
        return cls(Table(frame, settings["decimal"], settings["date_order"]), settings, added, is_target)

    def weighted_table(self, sample_weight: Any) -> tuple[Table, Floats | None]:
        """Return the table without its rows of weight zero, and the other rows' weights.

        The weights come from `sample_weight` or the `weight` column, and are None if there is neither.
        """
        name, rows = self.settings["weight"], len(self.table)
        if sample_weight is None and name is None:
            return self.table, None
        if sample_weight is not None and name is not None:
            raise FairmapError("Both `weight` and `sample_weight` were given. Pass only one of them.")
        if sample_weight is None:
            weights = weights_of(self.table, Roles.resolve(self.table.header, {"weight": name}))
        elif (weights := np.asarray(sample_weight, float)).shape != (rows,):
            raise FairmapError(
                f"`sample_weight` needs one number for each of {rows:,} rows, but has shape {weights.shape}."
            )
        if not checked_weights(weights, "`sample_weight`").any():
            raise FairmapError(
                "All the weights are zero, so there is nothing to fit. Give some rows a positive weight."
            )
        if weights.all():
            return self.table, weights
        return self.table.like(self.table.frame[weights > 0]), weights[weights > 0]


def _determines(label: pd.Series, target: pd.Series) -> bool:
    """Return whether the target is a function of the label, as `hired == "yes"` is a function of `hired`."""
    codes = [pd.factorize(column[label.notna().to_numpy()])[0] for column in (label, target)]
    return bool(pd.Series(codes[1]).groupby(codes[0]).nunique().max() <= 1)


def _is_same(column: pd.Series, target: pd.Series) -> bool:
    """Return whether a column equals the target, either literally or as a recoding of the same few classes."""
    first, second = Cells(column), Cells(target)
    is_recoded = len(second.objects) > 1 and second.counts.mean() >= _ROWS_A_CLASS
    return np.array_equal(first.index, second.index) and (is_recoded or first.texts == second.texts)
