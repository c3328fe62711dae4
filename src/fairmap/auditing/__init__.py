"""Measure how well a table hides each row's group, how fair decisions on it are, and what mapping it cost.

A `PreparedTable` is the original, `PairedTables` puts a written table beside it, and `AuditData` samples their rows as
arrays. An `Audit` measures those with the attackers and the metrics, and `findings` collects the results as plain
values, from which `report.verdict` draws the conclusion.

"Fair Mapping" is the paper that defines many of the metrics. Group 0 is the privileged group, and all other groups are
protected. An attacker's error is its balanced error rate (BER), in which every group counts equally.
"""
