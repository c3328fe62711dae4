"""From a file to a table fit to publish, its map and its evidence."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from fairmap.auditing.deciding import DecisionOptions
from fairmap.files.atomic import claiming, replacing
from fairmap.files.formats import open_table, output_ending, write_table
from fairmap.files.parquet import parts_of
from fairmap.files.source import ReadOptions
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import FairmapError
from fairmap.methods.base import BaseMap, may_store
from fairmap.methods.settings import check_settings
from fairmap.report.result import Report
from fairmap.table.sampling import draw_sample
from fairmap.workflows.cluster import require_dask
from fairmap.workflows.publishing.choice import best_draft, passes_without
from fairmap.workflows.publishing.draft import Draft, Job
from fairmap.workflows.reporting import AuditOptions

_FEWEST_ROWS = 18  # the audit needs six held-out rows


@dataclass(frozen=True)
class Outcome:
    report: Report
    fitted_map: BaseMap | None  # None where the table was matched exactly
    written: list[Path]
    passes_without: list[str] | None = None


def run(
    table: str | PathLike[str],
    unfitted_map: BaseMap,
    folder: str | PathLike[str],
    *,
    keep_label: bool = False,
    keep_order: bool = False,
    fallback: bool = True,
    workers: int | None = None,
    force: bool = False,
    reading: ReadOptions | None = None,
    **audit_options: Any,
) -> Outcome:
    """Map a file in order to publish it, and audit the result.

    The map is fitted on two thirds of the rows. If a `SequentialMap` does not hide the group, the table is made by
    exact matching instead: everyone gets a real privileged row, and the rows are dealt to the groups by lot.
    A `CertifiedMap` asks for exact matching from the start, unless it has ``store_rows``, ``cells`` or an
    ``amount`` under 1.

    The folder gets the mapped table, ``report.html``, ``report.json``, and ``map.fairmap`` if a map made the table.
    If `Report.failures` has any, the table and the map are withheld.

    Parameters
    ----------
    table, folder : path
        The file to read, and where to write.
    unfitted_map : a map, such as `SequentialMap`
        It names the roles and the method, and is not changed.
    keep_label : bool, default=False
        Publish the true labels. Otherwise the label is mapped, since it tells the group too.
    keep_order : bool, default=False
        Never shuffle the rows.
    fallback : bool, default=True
        Fall back to exact matching. With False, a table that the map does not hide is withheld, and columns are
        sought whose removal would let it pass.
    workers : int, optional
        Match or map a long file in this many processes, which needs the extra ``dask``. By default threads use
        all cores. The output is the same either way.
    force : bool, default=False
        Replace earlier outputs.
    reading : ReadOptions, optional
        What the file leaves open, such as its separator.
    **audit_options
        ``attackers``, ``estimator``, ``examples``, ``approve`` and ``require``, as for `audit`.

    Returns
    -------
    Outcome
        ``report``, ``fitted_map`` (None after exact matching), the paths in ``written``, and for a withheld table
        ``passes_without``: the columns to drop so that it passes.

    Examples
    --------
    >>> from fairmap import SequentialMap, run
    >>> from fairmap.datasets import make_lipton
    >>> make_lipton(600).to_csv("hiring.csv", index=False)
    >>> outcome = run("hiring.csv", SequentialMap(sensitive="gender", privileged="man", random_state=0), "out")
    >>> [path.name for path in outcome.written]
    ['mapped.csv', 'map.fairmap', 'report.html', 'report.json']
    """
    deciding = DecisionOptions(approve=audit_options.pop("approve", None))
    path, folder, options = Path(table), Path(folder), AuditOptions(**audit_options, deciding=deciding)
    if path == STANDARD_STREAM:
        raise FairmapError("`run` reads its table twice, so it needs a file.")
    if keep_label and (unfitted_map.map_label or unfitted_map.label is None):
        raise FairmapError("`keep_label=True` needs `label`, and cannot go with `map_label=True`.")
    unfitted = clone(unfitted_map).set_params(
        map_label=unfitted_map.map_label or (unfitted_map.label is not None and not keep_label)
    )
    check_settings(unfitted, unfitted.choices)
    if workers:
        require_dask()
    reading = reading or ReadOptions()
    reading = replace(reading, decimal=reading.decimal or unfitted.decimal)
    source, ending = open_table(path, reading), output_ending(path)
    outputs = [folder / name for name in ("mapped" + ending, "map.fairmap", "report.html", "report.json")]
    with claiming(outputs, [path], force=force), ExitStack() as cleanup:
        sample = draw_sample(source.chunks(), unfitted.get_params())
        if len(sample.frame) < _FEWEST_ROWS:
            raise FairmapError(
                f"The table has {len(sample.frame)} data row(s). To hold some out, `run` needs {_FEWEST_ROWS}."
            )
        job = Job(source, sample, ending, folder, options, keep_order, workers, cleanup)
        draft = best_draft(job, unfitted, fallback=fallback)
        remedy = passes_without(job, draft) if draft.leaks else None
        report, written = _write_outputs(job, draft, outputs, file_digest(path), remedy)
    return Outcome(report, draft.fitted, written, remedy)


def _write_outputs(
    job: Job, draft: Draft, outputs: list[Path], table_digest: str, remedy: list[str] | None
) -> tuple[Report, list[Path]]:
    """Write the reports, and the table and its map if they passed. Returns the final report and the paths."""
    table_path, map_path, page_path, json_path = outputs
    passes, context, digests = (
        not draft.report.failures,
        draft.report.record.context,
        {"original": table_digest},
    )
    with ExitStack() as staged:
        if passes and draft.fitted and may_store(draft.fitted):
            draft.fitted.save(saved := staged.enter_context(replacing(map_path, private=True)))
            digests["map"] = file_digest(saved)
        publication = context.publication and replace(
            context.publication,
            map_saved="map" in digests,
            is_estimated=len(job.sample.frame) < job.sample.table_rows,
        )
        context = replace(context, sha256=digests, passes_without=remedy, publication=publication)
        report = Report(replace(draft.report.record, context=context))
        report.to_html(staged.enter_context(replacing(page_path)))
        report.to_json(staged.enter_context(replacing(json_path)))
        if passes:
            # A list of categories or labels must not name a value that the rows no longer hold.
            source = replace(
                job.source, annotations=replace(job.source.annotations, keeps_unused_labels=False)
            )
            write_table(table_path, map(_without_unused_categories, draft.frames()), source)
    written = [table_path] * passes + [map_path] * ("map" in digests) + [page_path, json_path]
    for output in set(outputs) - set(written):
        output.unlink(missing_ok=True)  # an earlier run's, which the new report does not describe
    return report, written


def _without_unused_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """The steps of an ordered scale stay, since a chunk that lacked some would lose their order."""
    frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame[name] = frame[name].cat.remove_unused_categories()
    return frame


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in [part.path for part in parts_of(path)] if path.is_dir() else [path]:
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
