"""Groups that are not a known category: a continuous attribute, and a causal graph."""

from sklearn.model_selection import train_test_split

from benchmarks.measuring import print_row
from benchmarks.tables import tasks
from fairmap import SequentialMap, audit

LABEL = {"label": "good", "favourable": True}
# The graph for Adult of Plečko and Meinshausen (2020). Each column depends on all those of the earlier tiers.
TIERS = [
    ["group", "age", "native-country"],
    ["marital-status"],
    ["education-num"],
    ["workclass", "hours-per-week", "occupation"],
    ["good"],
]
GRAPH = {
    name: [parent for tier in TIERS[:k] for parent in tier] for k in range(len(TIERS)) for name in TIERS[k]
}


def print_held_out(title: list[str], table, unfitted: SequentialMap, figures: list[str]) -> None:
    training, held = train_test_split(table, test_size=1 / 3, random_state=0)
    fitted = unfitted.set_params(**LABEL, random_state=0).fit(training)
    headline = audit(held, fitted.transform(held), fitted_map=fitted, **LABEL).headline
    print_row(*title, *(f"{headline[name]:.3f}" for name in figures))


def main() -> None:
    by_name = {task.name: task for task in tasks()}
    figures = ["r2_sensitive_before", "r2_sensitive", "moved_prot", "auc_before", "auc"]
    print_row("Age in", *figures, header=True)
    for task in (task for task in by_name.values() if "age" in task.features):
        table = task.features.assign(sex=task.protected, good=task.good)
        print_held_out([task.name], table, SequentialMap(continuous="age"), figures)

    print()
    adult = by_name["Adult"]
    table = adult.features.assign(group=adult.protected.map({True: "women", False: "men"}), good=adult.good)
    figures = ["ber_before", "ber", "ber_file", "moved_prot", "auc_before", "auc"]
    print_row("Map", *figures, header=True)
    for title, settings in {
        "Default": {},
        "Graph": {"graph": GRAPH},
        "Graph, with hours as resolving": {"graph": GRAPH, "resolving": "hours-per-week"},
    }.items():
        unfitted = SequentialMap(sensitive="group", privileged="men", **settings)
        print_held_out([title], table[list(GRAPH)], unfitted, figures)
