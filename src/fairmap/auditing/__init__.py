"""Measure how well a table hides each row's group, how fair decisions on it are, and what mapping it cost.

`preparation` turns tables into an `AuditData`. An `Audit` measures that with the attackers and the metrics, and
`findings` collects the results as plain values for the report.

"Fair Mapping" is the paper that defines many of the metrics. Group 0 is the privileged group, and all other groups are
protected. An attacker's error is its balanced error rate (BER), in which every group counts equally.
"""
