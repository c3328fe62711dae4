"""Publish a table from which nobody can infer a person's sex."""

from fairmap import SequentialMap, run
from fairmap.datasets import make_lipton

make_lipton().to_csv("applicants.csv", index=False)

unfitted = SequentialMap(sensitive="gender", privileged="man", label="hired", favourable="yes")
outcome = run("applicants.csv", unfitted, "published")

# The folder "published" now holds the mapped table and a report. A balanced error of 0.5 is a coin toss.
figures = outcome.report.headline
print(f"The best attacker's balanced error went from {figures['ber_before']:.2f} to {figures['ber']:.2f}.")
