"""`run`: read a file, and write a table that is safe to publish, with its map and its report."""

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
from fairmap.files.source import ReadOptions, Source
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import FairmapError, quietly
from fairmap.methods.decision import DecisionRepair
from fairmap.methods.estimator import TableEstimator
from fairmap.methods.map_estimator import MapEstimator, may_store
from fairmap.methods.population import PopulationMatching
from fairmap.methods.score import ScoreRepair
from fairmap.report.note import note
from fairmap.report.result import Report
from fairmap.table.rare_text import RareText
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.workflows.cluster import require_dask
from fairmap.workflows.publishing.attempt import Attempt, Job
from fairmap.workflows.publishing.choice import best_attempt, passes_without
from fairmap.workflows.reporting import AuditOptions, report_on

_FEWEST_ROWS = 18  # a third of the rows are held out, and the audit needs at least six
# Population matching needs its sample only to learn the types of the columns, so it takes a smaller one than a map.
_POPULATION_SAMPLE = 100_000


@dataclass(frozen=True)
class Outcome:
    """The result of `run`. The Returns section of `run` describes its fields."""

    report: Report
    fitted_map: MapEstimator | None
    written: list[Path]
    passes_without: list[str] | None = None


def run(
    table: str | PathLike[str],
    unfitted_map: MapEstimator | PopulationMatching,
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
    """Make a table that is safe to publish from a file, and audit it.

    `PopulationMatching` gives everyone a new row. The table keeps its statistics, and tells a reader who knows some
    facts about a person no more than deleting the sensitive column would, and usually nothing. A map changes less, but
    only stops a reader who knows nobody.

    A map is fitted on two thirds of the rows. If a `SequentialMap` does not hide the group, the table is made by exact
    matching instead: everyone gets a real privileged row, and those rows are assigned to the groups at random. A
    `CertifiedMap` asks for exact matching from the start, unless it has ``store_rows``, ``cells`` or an ``amount``
    under 1. Under every method, text that under five people share is replaced.

    The folder gets the mapped table, ``note.md`` for its readers, ``report.html``, ``report.json``, and ``map.fairmap``
    if a map made the table and may be saved. If the report has any `failures`, only the reports are written.

    Parameters
    ----------
    table, folder : path
        The file to read, and the folder to write to.
    unfitted_map : `PopulationMatching`, or a map such as `SequentialMap`
        The method to use, with its settings and the columns' roles. A copy is fitted, so this object is not changed.
    keep_label : bool, default=False
        Publish the true labels. Otherwise the label is mapped, because it can reveal the group too.
    keep_order : bool, default=False
        Keep the order of the rows, even if it reveals the group.
    fallback : bool, default=True
        Use exact matching if the map does not hide the group. With False, the table is withheld instead, and `run`
        looks for columns whose removal would let it pass.
    workers : int, optional
        Match or map a long file in this many processes, which needs the ``dask`` extra. By default threads use
        all cores. The output is the same either way.
    force : bool, default=False
        Replace earlier outputs.
    reading : ReadOptions, optional
        How to read the file where that cannot be detected, such as its separator or encoding.
    **audit_options
        ``attackers``, ``estimator``, ``examples``, ``trade_off``, ``approve``, ``known`` and ``require``, as for
        `audit`.

    Returns
    -------
    Outcome
        ``report`` is the audit's report, and ``written`` lists the files that were written. ``fitted_map`` is the
        map, or None after exact matching. For a withheld table, ``passes_without`` lists columns whose
        removal lets it pass, or is None if none were found.

    Examples
    --------
    >>> from fairmap import PopulationMatching, run
    >>> from fairmap.datasets import make_lipton
    >>> make_lipton(600).to_csv("hiring.csv", index=False)
    >>> outcome = run("hiring.csv", PopulationMatching(sensitive="gender", random_state=0), "out")
    >>> [path.name for path in outcome.written]
    ['mapped.csv', 'report.html', 'report.json', 'note.md']
    """
    deciding = DecisionOptions(approve=audit_options.pop("approve", None))
    path, folder = Path(table), Path(folder)
    options = AuditOptions(**audit_options, deciding=deciding)
    if path == STANDARD_STREAM:
        raise FairmapError(
            "`run` reads its table more than once, so it needs a file and cannot use standard input."
        )
    if keep_label and (unfitted_map.map_label or unfitted_map.label is None):
        raise FairmapError("`keep_label=True` needs `label`, and cannot be combined with `map_label=True`.")
    unfitted = clone(unfitted_map).set_params(
        map_label=unfitted_map.map_label or (unfitted_map.label is not None and not keep_label)
    )
    unfitted.check_settings()
    if workers:
        require_dask()
    reading = reading or ReadOptions()
    reading = replace(reading, decimal=reading.decimal or unfitted.decimal)
    source, ending = open_table(path, reading), output_ending(path)
    outputs = [
        folder / name for name in ("mapped" + ending, "map.fairmap", "report.html", "report.json", "note.md")
    ]
    with claiming(outputs, [path], force=force), ExitStack() as cleanup:
        most_rows = _POPULATION_SAMPLE if isinstance(unfitted, PopulationMatching) else None
        sample = draw_sample(source.chunks(), unfitted.get_params(), most_rows)
        if len(sample.frame) < _FEWEST_ROWS:
            raise FairmapError(
                f"The table has {len(sample.frame)} data row(s). `run` needs at least {_FEWEST_ROWS}, so that "
                "it can hold some out for the audit."
            )
        raw = Table(sample.frame, unfitted.decimal, unfitted.date_order)
        options.known_in(raw.header)  # reports a misspelt name before the work starts
        rare_text = _rare_text(unfitted, raw, source if len(raw) < sample.table_rows else None)
        cleaned = raw.like(rare_text.removed(raw)) if rare_text and rare_text.changes_anything else raw
        sample = replace(sample, frame=cleaned.frame)
        job = Job(source, sample, ending, folder, options, keep_order, workers, cleanup, cleaned, rare_text)
        attempt = best_attempt(job, unfitted, fallback=fallback)
        audit, context = attempt.audited
        report = report_on(
            audit, options, attempt.fitted, replace(context, sha256={"original": file_digest(path)})
        )
        remedy = passes_without(job, attempt) if report.verdict.has("leak") else None
        report = replace(report, context=replace(report.context, passes_without=remedy))
        report, written = _write_outputs(job, attempt, report, outputs)
    return Outcome(report, attempt.fitted, written, remedy)


def _rare_text(unfitted: TableEstimator, sample: Table, source: Source | None) -> RareText | None:
    """Find the rare text that must not be published. If `sample` is only part of the file, `source` reads all of it.

    A repair of scores or decisions promises to copy the other columns unchanged, so it gets None.
    """
    if isinstance(unfitted, ScoreRepair | DecisionRepair):
        return None
    with quietly():
        roles = Roles.resolve(sample.header, unfitted.role_settings(sample, unfitted.get_params()))
    return RareText.learn(sample, roles, source.chunks() if source else None)


def _write_outputs(
    job: Job, attempt: Attempt, report: Report, outputs: list[Path]
) -> tuple[Report, list[Path]]:
    """Write the reports and, if the attempt passed, its table and map. Return the final report and the written paths.

    `outputs` has the paths of the table, the map, the HTML report, the JSON report and the note. The other files
    replace earlier ones only once the table is written.
    """
    table_path, map_path, page_path, json_path, note_path = outputs
    fitted, passes, digests = attempt.fitted, not report.failures, dict(report.context.sha256)
    with ExitStack() as staged:
        if passes and fitted and may_store(fitted):
            saved = staged.enter_context(replacing(map_path, private=True))
            fitted.save(saved)
            digests["map"] = file_digest(saved)
        publication = report.context.publication and replace(
            report.context.publication,
            map_saved="map" in digests,
            rare_text=job.rare_text.replaced if job.rare_text else [],
        )
        report = replace(report, context=replace(report.context, sha256=digests, publication=publication))
        report.to_html(staged.enter_context(replacing(page_path)))
        report.to_json(staged.enter_context(replacing(json_path)))
        notes = [note_path] if passes and publication else []
        if passes and publication:
            staged.enter_context(replacing(note_path)).write_text(
                note(report, publication, table_path.name), "utf-8"
            )
        if passes:
            # Some formats store a list of categories or value labels. It must not reveal a value that mapping has
            # removed from the rows.
            source = replace(
                job.source, annotations=replace(job.source.annotations, keeps_unused_labels=False)
            )
            write_table(table_path, map(_without_unused_categories, attempt.frames()), source)
    written = [table_path] if passes else []
    if "map" in digests:
        written.append(map_path)
    written += [page_path, json_path, *notes]
    # Remove any table or map left by an earlier run, because the new report does not describe it.
    for output in set(outputs) - set(written):
        output.unlink(missing_ok=True)
    return report, written


def _without_unused_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with unused categories removed from its unordered categorical columns.

    An ordered column keeps all its categories, because chunks with different subsets of them would lose the order.
    """
    frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame[name] = frame[name].cat.remove_unused_categories()
    return frame


def file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file, or of all the files of a Parquet folder in order."""
    digest = hashlib.sha256()
    for part in [part.path for part in parts_of(path)] if path.is_dir() else [path]:
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
