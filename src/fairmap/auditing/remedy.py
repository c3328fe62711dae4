"""Find the fewest columns without which a file passes its gate."""

from collections import Counter

import numpy as np

from fairmap.auditing.attackers.forensic import log_p_values
from fairmap.auditing.metrics.exposure import Gate

_MOST_RETRIED = 12  # columns that are tried again one by one, at an attack each


def columns_to_drop(gate: Gate) -> list[str] | None:
    """Drop the most blamed until the rest pass, then put back each that can be spared. None if nothing passes.

    No map is fitted again, so the caller must check the result.
    """
    candidates, dropped = gate.file.written.names, list[str]()
    while not dropped or gate.exposure_without(dropped).is_excessive:
        left = [name for name in _by_blame(gate, dropped) if name in candidates]
        if len(left) < 2:
            return None
        # Ever larger steps, since a wide table may leak a little through every column.
        dropped += left[: min(max(len(dropped) // 3, 1), len(left) - 1)]
    for name in dropped[:-1][-_MOST_RETRIED:][::-1]:
        rest = [other for other in dropped if other != name]
        if not gate.exposure_without(rest).is_excessive:
            dropped = rest
    return [name for name in candidates if name in dropped]


def _by_blame(gate: Gate, dropped: list[str]) -> list[str]:
    """The remaining columns, by the evidence of the signs that need them. A sign's evidence is shared out."""
    view = gate.without(dropped)
    tested, blame = (
        log_p_values(view.value_features, view.derived_features, gate.file.groups * gate.file.judged),
        Counter[str](),
    )
    for sign, log_p in tested:
        # Past what the best of this many reaches by luck; a trace of the rest breaks ties.
        evidence = max(-log_p - np.log(len(tested)), -log_p / 1000)
        blame.update(dict.fromkeys(sign.columns, evidence / len(sign.columns)))
    return sorted(view.names, key=lambda name: -blame[name])
