"""From a file to a table fit to publish, its map and its evidence."""

import hashlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.auditing.attackers.guessing import FOLDS, deal_folds
from fairmap.auditing.attackers.traces import order_reveals
from fairmap.files.atomic import check_output, replacing
from fairmap.files.formats import open_table, output_ending, write_table
from fairmap.files.parquet import parts_of
from fairmap.files.source import ReadOptions, chunk_rows
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import FairmapError, notice, quietly
from fairmap.methods.base import BaseMap
from fairmap.randomness import Draws
from fairmap.report.record import Context
from fairmap.report.result import Report
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.workflows.reporting import AuditOptions, report_on

_FEWEST_ROWS = 18
_MOST_PILES = 200  # each is an open file


@dataclass(frozen=True)
class Outcome:
    report: Report
    fitted_map: BaseMap[Any]
    written: list[Path]


def run(
    table: str | PathLike[str],
    unfitted_map: BaseMap[Any],
    folder: str | PathLike[str],
    *,
    keep_order: bool = False,
    force: bool = False,
    reading: ReadOptions | None = None,
    **audit_options: Any,
) -> Outcome:
    """Fit on two thirds of a file, audit the map on the rest, and write every row mapped.

    The folder gets the mapped table, ``map.fairmap``, ``report.html`` and ``report.json``. The table is
    withheld if `Report.failures` has any. `audit_options` are `audit`'s ``attackers``, ``estimator``,
    ``examples`` and ``require``.
    """
    path, folder, options = Path(table), Path(folder), AuditOptions(**audit_options)
    if path == STANDARD_STREAM:
        raise FairmapError("`run` reads its table twice, so it needs a file.")
    source, fitted = open_table(path, reading), clone(unfitted_map)
    outputs = [
        folder / name
        for name in ("mapped" + output_ending(path), "map.fairmap", "report.html", "report.json")
    ]
    for output in outputs:
        check_output(output, [path], force=force)

    drawn = draw_sample(source.chunks(), fitted.get_params())
    whole = Table(drawn.frame, fitted.decimal, fitted.date_order)
    if len(whole) < _FEWEST_ROWS:
        raise FairmapError(
            f"The table has {len(whole)} data row(s). To hold some out, `run` needs {_FEWEST_ROWS}."
        )
    key = Roles.resolve(whole.header, fitted.get_params()).id
    # The last fold is dealt last, so every group has rows to be fitted on.
    held = (
        deal_folds(drawn.strata, np.random.default_rng(0), whole.id_keys(key) if key else None) == FOLDS - 1
    )
    training, test = whole.like(drawn.frame[~held]), whole.like(drawn.frame[held])
    schema = fitted.fit(training.frame).schema_
    shuffle = not keep_order and order_reveals(drawn.frame.index.to_numpy(), schema.groups.assign(whole))
    if shuffle:
        notice("The order of the rows reveals the group, so they are shuffled. --keep-order keeps it.")

    with ExitStack() as drafts:
        hashes, saves = {"original": file_digest(path)}, fitted.store_rows or not fitted.holds_rows
        if saves:
            fitted.save(draft := drafts.enter_context(replacing(outputs[1])))
            hashes["map"] = file_digest(draft)
        else:
            notice(
                "No map file is written: this method's would hold training rows. --store-rows allows that."
            )
        roles, unseen = schema.roles, drawn.table_rows - len(training)
        context = Context(
            roles.sensitive,
            roles.label,
            roles.favourable,
            drawn.table_rows,
            unseen,
            True,
            shuffle,
            sha256=hashes,
        )
        with quietly():
            mapped = test.like(fitted.transform(test.frame))
        positions = None if shuffle else test.frame.index.to_numpy()
        report = report_on(test, mapped, roles, schema.groups, positions, options, context, fitted, training)
        report.to_html(drafts.enter_context(replacing(outputs[2])))
        report.to_json(drafts.enter_context(replacing(outputs[3])))
        if not report.failures:
            frames = fitted.transform_chunks(source.chunks())
            piles = min(drawn.table_rows // chunk_rows(len(schema.names)) + 1, _MOST_PILES)
            write_table(
                outputs[0],
                _shuffled(frames, fitted.seed_, piles, folder) if shuffle else frames,
                source.dialect,
            )
    made = [not report.failures, saves, True, True]
    for output in (output for output, is_new in zip(outputs, made, strict=True) if not is_new):
        output.unlink(missing_ok=True)  # an earlier run's, which the new report does not describe
    return Outcome(report, fitted, [output for output, is_new in zip(outputs, made, strict=True) if is_new])


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in parts_of(path) if path.is_dir() else [path]:
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _shuffled(frames: Iterable[pd.DataFrame], seed: int, piles: int, folder: Path) -> Iterator[pd.DataFrame]:
    """Sort rows by a random lot, in bounded memory: deal them to nameless files, then sort each."""

    def lots(frame: pd.DataFrame) -> Any:
        return Draws.keyed(seed, frame.index.to_numpy(np.uint64)).uniform("shuffle")

    with ExitStack() as stack:
        files, chunks = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(piles)], 0
        for frame in frames:
            dealt, chunks = (lots(frame) * piles).astype(int), chunks + 1
            for k, file in enumerate(files):
                pickle.dump(frame[dealt == k], file)
        for file in files:
            file.seek(0)
            pile = pd.concat([pickle.load(file) for _ in range(chunks)])
            yield pile.iloc[np.argsort(lots(pile))]
