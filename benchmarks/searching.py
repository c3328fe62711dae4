"""How much faster a search's trials of Fair Mapping are when they are fitted together than one by one."""

from functools import partial

import numpy as np
from sklearn.base import clone

from benchmarks.measuring import print_row, seconds
from benchmarks.scaling import compare
from fairmap import FairMapping
from fairmap.datasets import load_german, make_lipton
from fairmap.workflows.scoring import TRIALS_TOGETHER


def main() -> None:
    print_row("Work", "Measured", "Reference", "Measured", "Ratio", header=True)
    variants = [{"lambda_rec": weight} for weight in np.geomspace(0.1, 10, TRIALS_TOGETHER)]
    cases = {
        "Lipton": (make_lipton(), {"sensitive": "gender", "label": "hired"}),
        "German": (load_german(), {"sensitive": "age", "cut": {"age": 25}, "label": "credit"}),
    }
    for name, (table, roles) in cases.items():
        training, unfitted = table[len(table) // 3 :], FairMapping(**roles, random_state=0)
        clone(unfitted).fit(training)  # compiles the training loop, which a search does only once
        together = seconds(partial(unfitted.fit_variants, training, variants)) / len(variants)
        alone = np.mean(
            [seconds(partial(clone(unfitted).set_params(**v).fit, training)) for v in variants[::4]]
        )
        compare(f"A fit on {name}, among {len(variants)}", together, "alone", alone)
