"""Find a small set of columns to drop so that a file passes the gate of `run`."""

from collections import Counter

import numpy as np

from fairmap.auditing.attackers.forensic import log_p_values
from fairmap.auditing.metrics.exposure import Gate
from fairmap.report.limits import breaches

# The most dropped columns that the search tries to put back. Each try costs one attack.
_MOST_RETRIED = 12


def columns_to_drop(gate: Gate) -> list[str] | None:
    """Return the columns to drop so that the file passes the gate, or None if the search finds no such set.

    The search is greedy. It drops the columns that reveal most until the rest pass, and then puts back those that did
    not need to go. The map is not fitted again without those columns, so the caller must check the result.
    """
    candidates = gate.file.written.names
    dropped: list[str] = []
    while not dropped or breaches(gate.exposure_without(dropped)):
        left = [name for name in _by_blame(gate, dropped) if name in candidates]
        if len(left) < 2:
            return None
        # Drop more columns at a time as the search goes on, because a wide table may leak a little through every one.
        dropped += left[: min(max(len(dropped) // 3, 1), len(left) - 1)]
    for name in dropped[:-1][-_MOST_RETRIED:][::-1]:
        rest = [other for other in dropped if other != name]
        if not breaches(gate.exposure_without(rest)):
            dropped = rest
    return [name for name in candidates if name in dropped]


def _by_blame(gate: Gate, dropped: list[str]) -> list[str]:
    """Return the columns that are not yet dropped, with those that reveal most about the group first.

    Each attacker feature's evidence, which grows with -log p, is divided equally among the columns that it needs.
    """
    view = gate.view_without(dropped)
    tested = log_p_values(view.value_features, view.derived_features, gate.file.groups * gate.file.judged)
    blame = Counter[str]()
    for feature, log_p in tested:
        # The best of n features reaches a -log p of about log n by chance, so only the excess counts. A feature with no
        # excess keeps a thousandth of its -log p, to order the columns that would otherwise have equal blame.
        evidence = max(-log_p - np.log(len(tested)), -log_p / 1000)
        blame.update(dict.fromkeys(feature.columns, evidence / len(feature.columns)))
    return sorted(view.names, key=lambda name: -blame[name])
