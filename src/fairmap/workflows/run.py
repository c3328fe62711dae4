"""From a file to a table fit to publish, its map and its evidence."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.base import clone

from fairmap.auditing.deciding import DecisionOptions
from fairmap.files.atomic import claiming, replacing
from fairmap.files.formats import open_table, output_ending, round_trip, write_table
from fairmap.files.parquet import parts_of
from fairmap.files.source import ReadOptions, chunk_rows
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import FairmapError
from fairmap.methods.base import BaseMap, may_store
from fairmap.report.result import Report
from fairmap.table.sampling import draw_sample
from fairmap.workflows.publication import Publisher
from fairmap.workflows.reporting import AuditOptions
from fairmap.workflows.shuffling import shuffled

_FEWEST_ROWS = 18  # the audit needs six held-out rows


@dataclass(frozen=True)
class Outcome:
    report: Report
    fitted_map: BaseMap
    written: list[Path]
    passes_without: list[str] | None = None


def run(
    table: str | PathLike[str],
    unfitted_map: BaseMap,
    folder: str | PathLike[str],
    *,
    keep_label: bool = False,
    keep_order: bool = False,
    force: bool = False,
    reading: ReadOptions | None = None,
    **audit_options: Any,
) -> Outcome:
    """Map a file in order to publish it, unless the audit can tell the group from the result.

    The map is fitted on two thirds of the rows, or a `CertifiedMap` on all. The folder gets the mapped table,
    ``map.fairmap``, ``report.html`` and ``report.json``. The table is withheld if `Report.failures` has any.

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
    force : bool, default=False
        Replace earlier outputs.
    reading : ReadOptions, optional
        What the file leaves open, such as its separator.
    **audit_options
        ``attackers``, ``estimator``, ``examples``, ``approve`` and ``require``, as for `audit`.

    Returns
    -------
    Outcome
        ``report``, ``fitted_map``, the paths in ``written``, and for a withheld table ``passes_without``:
        the columns to drop so that it passes.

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
    source, ending = open_table(path, reading), output_ending(path)
    outputs = [folder / name for name in ("mapped" + ending, "map.fairmap", "report.html", "report.json")]
    with claiming(outputs, [path], force=force):
        sample = draw_sample(source.chunks(), unfitted.get_params())
        if len(sample.frame) < _FEWEST_ROWS:
            raise FairmapError(
                f"The table has {len(sample.frame)} data row(s). To hold some out, `run` needs {_FEWEST_ROWS}."
            )
        # Text is written as it stands. The other formats have their own types and blanks.
        as_written = (
            (lambda frame: frame)
            if source.dialect
            else partial(round_trip, source=source, ending=ending, folder=folder)
        )
        publisher = Publisher(sample, options, keep_order, as_written, source.chunks)
        draft = publisher.best_draft(unfitted)
        fitted, record = draft.fitted, draft.report.record
        remedy = publisher.passes_without(draft) if draft.leaks else None

        with ExitStack() as drafts:
            hashes, saves = {"original": file_digest(path)}, may_store(fitted)
            if saves:
                fitted.save(saved := drafts.enter_context(replacing(outputs[1], private=True)))
                hashes["map"] = file_digest(saved)
            report = Report(
                replace(record, context=replace(record.context, sha256=hashes, passes_without=remedy))
            )
            report.to_html(drafts.enter_context(replacing(outputs[2])))
            report.to_json(drafts.enter_context(replacing(outputs[3])))
            if not report.failures:
                # A table cannot have drifted from itself, though its rare values are new to the map.
                frames = fitted.adjusted(allow_drift=True).transform_chunks(source.chunks())
                if record.context.shuffled:
                    piles = sample.table_rows // chunk_rows(sample.frame.shape[1]) + 1
                    frames = shuffled(frames, fitted.seed_, piles, folder)
                write_table(outputs[0], frames, source)
        made = dict(zip(outputs, [not report.failures, saves, True, True], strict=True))
        for output in (output for output in outputs if not made[output]):
            output.unlink(missing_ok=True)  # an earlier run's, which the new report does not describe
    return Outcome(report, fitted, [output for output in outputs if made[output]], remedy)


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in [part.path for part in parts_of(path)] if path.is_dir() else [path]:
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
