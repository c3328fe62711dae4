"""`run` with a decision repair: write the corrected scores and the decisions, and audit those."""

from dataclasses import replace

from sklearn.base import clone

from fairmap.methods.map_estimator import MapEstimator
from fairmap.report.result import Report
from fairmap.workflows.audit import audit_chunks
from fairmap.workflows.publishing.attempt import Attempt, Job


def decided_attempt(job: Job, unfitted: MapEstimator) -> Attempt:
    """Fit a decision repair on all the sampled rows. None are held out, because its `fit` cross-validates itself.

    The table keeps its other columns, its labels and its order. It is not meant to hide the group, so no gate applies.
    """
    fitted = clone(unfitted).set_params(map_label=False).fit(job.sample.frame)
    reading = {"decimal": fitted.decimal, "date_order": fitted.date_order}

    def make_report() -> Report:
        report = audit_chunks(job.source.chunks(), None, reading, job.options, {}, fitted)
        context = replace(report.record.context, misses_criterion=fitted.unmet_ is not None)
        return replace(report, record=replace(report.record, context=context))

    return Attempt(fitted, None, lambda: fitted.transform_chunks(job.source.chunks()), make_report)
