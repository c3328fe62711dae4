"""The findings as tables of text, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.attacks import Attack
from fairmap.auditing.metrics.decisions import Rates
from fairmap.report.numbers import at_most, number, of, percent, with_interval
from fairmap.report.record import Context

_MOST_RULES = 12  # the JSON has them all


@dataclass(frozen=True)
class Grid:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1  # the leading columns that hold words, not figures
    note: str = ""


def summary(findings: Findings) -> Grid:
    figures, mapped = findings.headline, findings.protection.after is not None
    rows = [
        [f"Attacker's balanced error (chance {number(figures['chance'])})", "ber_before", "ber"],
        ["The same, from the whole file", *(("", "ber_file") if mapped else ("ber_file", ""))],
    ]
    rows.append(["Share of a protected group named", *(("", "identified") if mapped else ("identified", ""))])
    if findings.cost:
        rows.append(["Share of impossible protected rows", "", "impossible"])
        rows.append(["Share of cells changed", "", "cells_changed"])
    if figures["parity_gap_before"] is not None and (findings.cost or not mapped or findings.own_decisions):
        whose, changed = (
            "Your model's" if findings.own_decisions else "A model's",
            len(findings.own_decisions) != 1,
        )
        named = {
            "impact_ratio": "worst impact ratio",
            "parity_gap": "parity gap",
            "tpr_gap": "true-positive gap",
            "score_auc": "AUC",
        }
        named["accuracy"] = f"accuracy (commonest answer {number(figures['accuracy_commonest'])})"
        shown = (key for key in named if key == "impact_ratio" or figures[f"{key}_before"] is not None)
        rows += [[f"{whose} {named[key]}", f"{key}_before", key * changed] for key in shown]
    if figures["auc_before"] is not None and (findings.cost or not mapped):
        rows.append(["A retrained model's AUC" if mapped else "Boosted trees' AUC", "auc_before", "auc"])
    if findings.amounts and (findings.cost or not mapped):
        named = {"r2": "R²", "mean_gap": "gap in groups' means", "ks": "KS distance between groups"}
        rows += [
            [f"A {'retrained ' * mapped}model's {words}", f"{key}_before", key]
            for key, words in named.items()
        ]
    if figures["certified_gap"] is not None:
        rows.append(
            [
                "Certified bound on any model's expected gap",
                *(("", "certified_gap") if mapped else ("certified_gap", "")),
            ]
        )
    if figures["rank_kept"] is not None:
        rows.append(["Rank kept within protected groups", "", "rank_kept"])
    if figures["flips"] is not None:
        rows.append(["Their decisions that another draw turns", "", "flips"])

    def written(key: str) -> str:
        return at_most(figures[key] or 0) if key == "certified_gap" else number(figures[key]) if key else ""

    cells = [[name, *map(written, keys)][: 2 + mapped] for name, *keys in rows]
    return Grid("", ["", "Before", "After"] if mapped else ["", "As it is"], cells)


def protection(findings: Findings) -> Iterator[Grid]:
    found = findings.protection
    views = {
        "Original columns": found.before,
        "Mapped columns": found.after,
        "Mapped columns, with the privileged rows as they were": found.after_og,
        "Whole file": found.whole_file,
    }
    attacks: dict[str, Attack] = {name: attack for name, attack in views.items() if attack}
    yield Grid(
        f"The strongest attacker; chance is a balanced error of {number(found.chance)}",
        ["Seen", "Attacker", "Balanced error", "Named with confidence", "Accuracy", "Mutual information"],
        [
            [
                name,
                a.attacker,
                with_interval(a.ber),
                percent(a.identified),
                number(a.accuracy),
                number(a.mutual_information, 4),
            ]
            for name, a in attacks.items()
        ],
        words=2,
    )
    if found.carried:
        yield Grid(
            "Carried with the columns, each by itself",
            ["Column", "Role", "Balanced error"],
            [[leak.column, leak.role, number(leak.after)] for leak in found.carried],
            words=2,
        )
    if findings.impossible and findings.impossible.rules:
        yield Grid(
            "Impossible rows: the rules of real rows that mapped protected rows break most",
            ["Rule", "Rows", "Share", "Share of real rows"],
            [
                [r.rule, f"{r.rows:,}", percent(r.share), percent(r.real_share)]
                for r in findings.impossible.rules[:_MOST_RULES]
            ],
        )


def cost(findings: Findings) -> Iterator[Grid]:
    if found := findings.cost:
        parts = {"All": found.all, "Privileged": found.privileged, "Protected": found.protected}
        yield Grid(
            "Change",
            ["Rows", "Untouched", "Cells changed", "Mean change a cell", "Fidelity"],
            [
                [
                    name,
                    of(c.untouched, c.rows),
                    percent(c.cells_changed),
                    with_interval(c.moved),
                    number(c.fidelity, 4),
                ]
                for name, c in parts.items()
            ],
        )
        yield Grid(
            "What is kept",
            ["", "Before", "After"],
            [
                ["Diversity of rows", number(found.diversity_before), number(found.diversity_after)],
                [
                    "Protected rows equal to a real privileged row",
                    *map(with_interval, (found.copies_before, found.copies_after)),
                ],
            ],
        )


def transformation(findings: Findings) -> Iterator[Grid]:
    if found := findings.transformation:
        shares = {
            "Protected, before": found.pc_protected_before,
            "Protected, mapped": found.pc_protected,
            "All, mapped": found.pc_all,
            "Real privileged": found.pc_real_privileged,
        }
        yield Grid(
            "Rows that pass for privileged",
            ["Rows", "Share that a model of the original table calls privileged"],
            [[k, with_interval(v)] for k, v in shares.items()],
        )
        divergences = {
            "Original privileged rows": found.from_original_privileged,
            "Mapped privileged rows": found.from_mapped_privileged,
            "Original protected rows": found.from_original_protected,
            "Original privileged rows, before mapping": found.between_original_groups,
        }
        rows = [[name, number(value)] for name, value in divergences.items()]
        yield Grid("Distance of the mapped protected rows", ["From", "Sinkhorn divergence"], rows)


def cases(findings: Findings) -> dict[str, Rates]:
    """The decisions by their titles. The `og` view is left out where it is the same as `rc`."""
    own = {f"Your decisions, by {model.subject}": model.rates for model in findings.own_decisions}
    # With no mapped table, the gaps of the audit's own model would only be mistaken for the user's.
    if findings.fairness is None or (own and not findings.fairness.use_cases):
        return own
    both = bool(findings.cost and findings.cost.privileged.cells_changed)
    shown = (case for case in findings.fairness.use_cases if both or case.view == "rc")
    return (
        own
        | {"Original table": findings.fairness.baseline}
        | {
            case.name.capitalize() + ", privileged rows as they were" * (case.view == "og"): case.rates
            for case in shown
        }
    )


def fairness(findings: Findings) -> Iterator[Grid]:
    if findings.fairness is None or findings.labels is None:
        return
    yield _by_group("The original labels", findings.labels, errors=False)
    yield Grid(
        "Your decisions" + ", and those of the audit's own model" * bool(findings.fairness.use_cases)
        if findings.own_decisions
        else "The decisions of the audit's own model",
        ["Use case", "Accuracy", "Parity gap", "True-positive gap", "False-positive gap", "Disparate impact"],
        [
            [
                name,
                *map(
                    with_interval,
                    (r.accuracy, r.parity_gap, r.true_positive_gap, r.false_positive_gap, r.disparate_impact),
                ),
            ]
            for name, r in cases(findings).items()
        ],
        note=f"Always giving the commonest answer has an accuracy of {number(findings.labels.accuracy_of_commonest)}.",
    )
    if flips := findings.fairness.flips:
        yield Grid(
            "Decisions of the original table's model, once rows are mapped",
            ["Group", "Rows", "Made better", "Made worse", "Differ in another draw"],
            [
                [
                    f.group,
                    *(
                        "not measured" if n is None else f"{n:,}"
                        for n in (f.rows, f.better, f.worse, f.unstable)
                    ),
                ]
                for f in flips
            ],
        )


def _by_group(caption: str, rates: Rates, *, errors: bool) -> Grid:
    more = ["Accuracy", "True-positive rate", "False-positive rate"] * errors
    rows = [
        [
            g.group,
            of(g.favoured, g.rows),
            percent(g.rate),
            with_interval(g.disparate_impact) if k else "the reference",
            *map(number, [g.accuracy, g.true_positive_rate, g.false_positive_rate] * errors),
        ]
        for k, g in enumerate(rates.groups)
    ]
    return Grid(caption, ["Group", "Favourable", "Rate", "Rate over the privileged rate", *more], rows)


def details(findings: Findings) -> Iterator[Grid]:
    figures = [[name, number(value)] for name, value in findings.headline.items() if value is not None]
    yield Grid("Every figure, by the name that a requirement uses", ["Figure", "Value"], figures)
    changes = {change.column: change for change in findings.cost.columns} if findings.cost else {}
    mapped = findings.protection.after is not None
    header = ["Column", "Leaks by", "Error before", *["Error after"] * mapped]
    header += ["Changed, protected", "Changed, privileged", "Moved, protected", "Moved, privileged"] * bool(
        changes
    )
    rows = []
    for leak in findings.protection.columns:
        rows.append([leak.column, leak.through, number(leak.before), *[number(leak.after)] * mapped])
        if c := changes.get(leak.column):
            rows[-1] += [
                *map(percent, (c.changed_protected, c.changed_privileged)),
                *map(number, (c.moved_protected, c.moved_privileged)),
            ]
    yield Grid("Each column by itself", header, rows, words=2)
    for name, rates in cases(findings).items():
        yield _by_group(f"{name}, by group", rates, errors=True)
    if findings.trade_off:
        yield Grid(
            "The trade-off",
            ["Repair", "Amount", "Balanced error", "Mean change a protected cell", "Accuracy", "Parity gap"],
            [
                [
                    p.partial,
                    f"{p.amount:g}",
                    *map(number, (p.ber, p.moved_protected, p.accuracy, p.parity_gap)),
                ]
                for p in findings.trade_off
            ],
        )


def provenance(context: Context) -> Grid:
    entries = {
        **context.method,
        **context.settings,
        "rows in the table": f"{context.table_rows:,}",
        **{f"SHA-256 of the {name}": digest for name, digest in context.sha256.items()},
        "versions": ", ".join(f"{name} {version}" for name, version in context.versions.items()),
    }
    rows = [
        [name.replace("_", " "), ", ".join(map(str, v)) if isinstance(v, list) else str(v)]
        for name, v in entries.items()
    ]
    return Grid("", ["Item", "Value"], rows, words=2)
