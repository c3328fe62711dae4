"""Decide whether a map may be saved, and rebuild an estimator from a saved map."""

from dataclasses import asdict
from typing import TYPE_CHECKING, TypeVar

from fairmap.encoding.binning import FEWEST_ROWS_TO_HIDE
from fairmap.messages import FairmapError, notice
from fairmap.transport.fitted_map import FittedMap

if TYPE_CHECKING:
    from fairmap.methods.base import BaseMap

Estimator = TypeVar("Estimator", bound="BaseMap")


def refuse_unsafe_saving(estimator: "BaseMap", *, overrides_transform: bool) -> None:
    """Raise `FairmapError` if a map file would hold people's data without permission, or would give other rows.

    The estimator need not be fitted yet. In that case the size of the training table is not checked.
    """
    if estimator.holds_rows and not estimator.store_rows:
        raise FairmapError(
            "This method needs training rows to map new ones, so its file would hold people's data. "
            "Pass `store_rows=True` to save it anyway, or use the sequential method, which stores no rows."
        )
    if hasattr(estimator, "schema_") and not estimator.store_rows:
        rows = sum(estimator.schema_.groups.counts)
        if rows < FEWEST_ROWS_TO_HIDE:
            raise FairmapError(
                f"This map was fitted on only {rows} rows, so its file would hold those people's own values. "
                f"Pass `store_rows=True` to save it anyway, or fit it on at least {FEWEST_ROWS_TO_HIDE} rows."
            )
    if overrides_transform:
        raise FairmapError(
            f"{type(estimator).__name__} has its own `transform`. A map file holds no code, so the loaded map would "
            "give different rows. Move the change into a step that `_fit` returns, or save the object with pickle."
        )


def may_store(fitted: "BaseMap") -> bool:
    """Return whether a map can be saved, and give a notice with the reason if it cannot.

    This is for commands that have other results to write, and so should not fail because of the map.
    """
    try:
        fitted.check_saveable()
    except FairmapError as error:
        notice(f"No map file is written. {error}")
        return False
    return True


def rebuild_estimator(cls: type[Estimator], fitted: FittedMap) -> Estimator:
    """Return a fitted estimator of class `cls` that holds the map. Saved keywords that the class lacks are ignored."""
    provenance = fitted.provenance
    known = cls().get_params()
    saved = asdict(fitted.schema.roles) | provenance.settings
    estimator = cls(**{name: value for name, value in saved.items() if name in known})
    for name in cls.saved_attributes:
        setattr(estimator, name, provenance.attributes[name])
    estimator._added_columns = provenance.attributes.get("added_columns", [])
    return estimator._set_fitted_map(fitted)
