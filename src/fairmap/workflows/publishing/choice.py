"""Choose how to publish: by the user's map if it hides the group, and otherwise by exact matching."""

from sklearn.base import clone

from fairmap.auditing.attackers.models import small_models
from fairmap.messages import FairmapError, holding_notices, notice, quietly, tracked
from fairmap.methods.base import BaseMap
from fairmap.methods.certified import CertifiedMap
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.population import PopulationMatching
from fairmap.table.roles import as_list
from fairmap.workflows.publishing.attempt import Attempt, Job
from fairmap.workflows.publishing.mapped import decided_attempt, mapped_attempt, promises_to_hide
from fairmap.workflows.publishing.matched import matched_attempt, population_attempt
from fairmap.workflows.publishing.remedy import columns_to_drop

# The most times that a map is fitted again without some columns. Each takes as long as the first fit and audit.
_MOST_REFITS = 3


def best_attempt(job: Job, unfitted: MapEstimator | PopulationMatching, *, fallback: bool) -> Attempt:
    """Return the attempt that `run` should publish. It may still fail the audit, so the caller must check its verdict.

    A `CertifiedMap` means exact matching, unless its settings call for a fitted map. Any other map is fitted. If
    that is the default map and none of its attempts passes, exact matching replaces it if `fallback` is set.
    """
    if isinstance(unfitted, PopulationMatching):
        return population_attempt(job, unfitted)
    if not isinstance(unfitted, BaseMap):
        return decided_attempt(job, unfitted)
    if isinstance(unfitted, CertifiedMap) and not (
        unfitted.store_rows or unfitted.cells is not None or unfitted.amount < 1
    ):
        return matched_attempt(job, unfitted)
    if not (fallback and _has_remedies(unfitted)):
        return _best_map(job, unfitted)
    # Hold back the map's notices, because they matter only if its table is the one that gets published.
    with holding_notices() as notices:
        try:
            attempt = _best_map(job, unfitted)
            reason = attempt.objection(job.protection_requirements)
        except (ValueError, ArithmeticError) as error:
            # Exact matching does not need this fit. If the input itself is at fault, matching raises the error again.
            reason = f"could not be fitted ({str(error).rstrip('.')})"
    if reason:
        return matched_attempt(job, unfitted, reason)
    for message in notices:
        notice(message)
    return attempt


def _has_remedies(estimator: BaseMap) -> bool:
    """Whether exact matching, or dropping columns, may be tried if this map fails. Neither respects a causal graph."""
    return promises_to_hide(estimator) and getattr(estimator, "graph", None) is None


def _best_map(job: Job, unfitted: BaseMap) -> Attempt:
    """Fit the map. If it keeps within-group ranks and fails the gate, fit it again without keeping them.

    Keeping ranks changes more values, which gives an attacker more to detect. Hiding the group has priority.
    """
    attempt = mapped_attempt(job, unfitted)
    if not (
        attempt.fitted and getattr(attempt.fitted.fitted_map_.steps[0], "rank", None) and attempt.breaches
    ):
        return attempt
    notice(
        "An attacker can infer the group when the map keeps each person's within-group rank. "
        "Fitting again with `keep_rank=False`."
    )
    return mapped_attempt(job, clone(unfitted).set_params(keep_rank=False))


def passes_without(job: Job, attempt: Attempt) -> list[str] | None:
    """Look for a small set of columns whose removal lets the table pass the gate. Return None if none is found.

    Each proposed set is verified by fitting and auditing a new map without those columns.
    """
    if not isinstance(attempt.fitted, BaseMap) or not _has_remedies(attempt.fitted):
        return None
    dropped: list[str] = []
    unfitted = clone(attempt.fitted).set_params(random_state=attempt.fitted.seed_)
    for _ in tracked("Looking for columns to drop", range(_MOST_REFITS)):
        with quietly(), small_models():
            if not attempt.gate or not (more := columns_to_drop(attempt.gate)):
                return None
            dropped += more
            try:
                attempt = mapped_attempt(
                    job, clone(unfitted).set_params(drop=[*as_list(unfitted.drop), *dropped])
                )
            except FairmapError:  # too few columns are left to fit a map
                return None
            if not attempt.breaches:
                return dropped
    return None
