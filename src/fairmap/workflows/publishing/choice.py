"""Choose the way to publish: the user's map where it hides the group, and otherwise exact matching."""

from dataclasses import replace

from sklearn.base import clone
from threadpoolctl import threadpool_limits

from fairmap.auditing.remedy import columns_to_drop
from fairmap.messages import FairmapError, holding_notices, notice, quietly, tracked
from fairmap.methods.base import BaseMap
from fairmap.methods.certified import CertifiedMap
from fairmap.report.verdict import attack_in_short, is_inconclusive
from fairmap.table.roles import as_list
from fairmap.workflows.publishing.draft import Draft, Job
from fairmap.workflows.publishing.mapped import held_out_draft, promises_to_hide, tree_draft
from fairmap.workflows.publishing.matched import matched_draft

_MOST_REFITS = 3  # each takes as long as the first fit and audit


def best_draft(job: Job, unfitted: BaseMap, *, fallback: bool) -> Draft:
    if isinstance(unfitted, CertifiedMap):
        needs_a_map = unfitted.store_rows or unfitted.cells is not None or unfitted.amount < 1
        return tree_draft(job, unfitted) if needs_a_map else matched_draft(job, unfitted)
    if not (fallback and promises_to_hide(unfitted)):
        return _best_map(job, unfitted)
    # What the map has to say concerns the user only if its table is the one that they get.
    with holding_notices() as notices:
        try:
            draft = _best_map(job, unfitted)
            reason = _reason_to_fall_back(job, draft)
        except (ValueError, ArithmeticError) as error:
            # Matching needs no model. If the input itself is at fault, it raises the same error again.
            reason = f"could not be fitted ({str(error).rstrip('.')})"
    if reason:
        return matched_draft(job, unfitted, reason)
    for message in notices:
        notice(message)
    return draft


def _best_map(job: Job, unfitted: BaseMap) -> Draft:
    """Keeping ranks moves more cells, and so leaves more traces. Hiding the group comes first."""
    draft = held_out_draft(job, unfitted)
    keeps_ranks = draft.fitted and getattr(draft.fitted.fitted_map_.steps[0], "standing", None) is not None
    if not (keeps_ranks and draft.leaks):
        return draft
    notice("With people's ranks kept, the audit can tell the group. Fitting again with `keep_rank=False`.")
    return held_out_draft(job, clone(unfitted).set_params(keep_rank=False))


def _reason_to_fall_back(job: Job, draft: Draft) -> str | None:
    """What is wrong with the map's table, as the end of a sentence about the map."""
    if failures := draft.unmet(job.protection_requirements):
        return f"did not meet your requirement ({failures[0]})"
    if draft.gate is None:
        return None
    if not draft.leaks:
        is_unchecked = (
            is_inconclusive(draft.gate.exposure.attack) and draft.report.findings.protection.before.leak
        )
        return "could not be checked on so few rows" if is_unchecked else None
    if not (exposure := draft.gate.exposure).is_excessive:
        return "did not hide the group in held-out rows"
    if (rule := exposure.broken_rule) and not replace(exposure, broken_rule=None).is_excessive:
        return f"marked some protected rows (they break the rule that {rule.rule})"
    return f"did not hide the group ({attack_in_short(exposure.attack)})"


def passes_without(job: Job, draft: Draft) -> list[str] | None:
    """The fewest columns that were found whose removal passes the gate, under a map fitted without them."""
    if draft.fitted is None or not promises_to_hide(draft.fitted):
        return None
    dropped, unfitted = list[str](), clone(draft.fitted).set_params(random_state=draft.fitted.seed_)
    for _ in tracked("Looking for columns to drop", range(_MOST_REFITS)):
        with quietly(), threadpool_limits(1):
            if not draft.gate or not (more := columns_to_drop(draft.gate)):
                return None
            dropped += more
            try:
                draft = held_out_draft(
                    job, clone(unfitted).set_params(drop=[*as_list(unfitted.drop), *dropped])
                )
            except FairmapError:  # too little is left to map
                return None
            if not draft.leaks:
                return dropped
    return None
