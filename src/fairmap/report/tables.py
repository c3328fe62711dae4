"""Lay out an audit's findings as tables of text, which both the terminal and the HTML page render."""

from collections.abc import Iterator

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.attacks import Attack
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.impact import worst_ratio
from fairmap.auditing.metrics.protection import Protection
from fairmap.report.context import Context
from fairmap.report.grid import Grid
from fairmap.report.numbers import amount, at_most, number, of, percent, with_interval

_MOST_RULES = 12  # rows in the table of broken rules; the JSON report has them all
_OF_AMOUNTS = {"r2": "R²", "mean_gap": "gap between group means", "ks": "KS distance between groups"}


def summary(findings: Findings) -> Grid:
    """Return the table of main figures: before and after mapping, or in one column if there is no mapped table."""
    if not findings.protection:
        return _own_summary(findings)
    figures = findings.headline
    mapped = findings.protection.after is not None
    # A mapped table with other columns than the original has no cost, and no model can be compared across the two.
    can_compare_models = findings.cost or not mapped

    def file_row(label: str, key: str) -> list[str]:
        """A figure of the final file belongs under "After" if there is a mapped table."""
        return [label, "", key] if mapped else [label, key, ""]

    # Each row is [label, key of the figure before mapping, key of the figure after]. An empty key leaves a blank.
    rows = [
        [f"Attacker's balanced error (chance is {number(figures['chance'])})", "ber_before", "ber"],
        file_row("Attacker's balanced error on the whole file", "ber_file"),
        file_row("Share of protected people picked out with 95% precision", "identified"),
    ]
    if not findings.protection.columns:
        rows[:2] = [file_row(rows[0][0], "ber_file")]
    if findings.regressions:
        rows.insert(0, ["Regressor's R² for the continuous attribute", "r2_sensitive_before", "r2_sensitive"])
    if findings.lookup:
        rows.append(["Accuracy added by looking a person up", "lookup_deleted", "lookup"])
    if figures["statistics_missed"] is not None:
        rows.append(["Share of statistics that left their intervals", "", "statistics_missed"])
    if findings.cost:
        rows.append(["Share of protected rows that break a rule of real rows", "", "impossible"])
        rows.append(["Share of values changed", "", "cells_changed"])
    has_decisions = figures["parity_gap_before"] is not None and not findings.regression
    if has_decisions and (can_compare_models or findings.own_decisions):
        whose = "Your model's" if findings.own_decisions else "A model's"
        # A single version of the user's decisions means that the mapped table has no new ones.
        has_after = len(findings.own_decisions) != 1
        labels = {
            "impact_ratio": "worst impact ratio",
            "parity_gap": "parity gap",
            "tpr_gap": "true-positive rate gap",
            "score_auc": "AUC",
            "accuracy": f"accuracy (the most common label scores {number(figures['accuracy_commonest'])})",
        }
        always = None if findings.classes else "impact_ratio"
        shown = (key for key in labels if key == always or figures[f"{key}_before"] is not None)
        rows += [[f"{whose} {labels[key]}", f"{key}_before", key if has_after else ""] for key in shown]
    if figures["auc_before"] is not None and can_compare_models:
        rows.append(["A retrained model's AUC" if mapped else "Boosted trees' AUC", "auc_before", "auc"])
    if (amounts := findings.amounts) and (can_compare_models or amounts.score):
        whose = "Your model's" if amounts.score else "A retrained model's" if mapped else "A model's"
        rows += [
            [f"{whose} {label}", f"{key}_before", key if amounts.after else ""]
            for key, label in _OF_AMOUNTS.items()
        ]
    if figures["certified_gap"] is not None:
        rows.append(file_row("Certified bound on any model's expected parity gap", "certified_gap"))
    if figures["rank_kept"] is not None:
        rows.append(["Rank correlation of scores within protected groups", "", "rank_kept"])
    if figures["flips"] is not None:
        rows.append(["Share of protected people's decisions that change with the random seed", "", "flips"])
    if figures["unsteady"] is not None:
        rows.append(["Share of protected people's predictions that a small edit moves", "", "unsteady"])

    attacks = {"ber": findings.protection.after, "ber_file": findings.protection.whole_file}

    def formatted(key: str) -> str:
        if key == "certified_gap":
            return at_most(figures[key] or 0)
        # On few people an attacker can be far from chance by luck, which only the interval shows.
        if (attack := attacks.get(key)) and attack.is_inconclusive:
            return with_interval(attack.ber, 2)
        return number(figures[key]) if key else ""

    header = ["", "Before", "After"] if mapped else ["", "Value"]
    return Grid("", header, [[label, *map(formatted, keys)][: len(header)] for label, *keys in rows])


def _own_summary(findings: Findings) -> Grid:
    """Return the table of the user's model's main figures, with their 95% intervals."""
    if amounts := findings.regression:
        versions = [gaps for gaps in (amounts.before, amounts.after) if gaps]
        figures = [[number(v.r2), amount(v.mean_gap), with_interval(v.ks_with_interval)] for v in versions]
        return Grid(
            "",
            ["", "Before", "After"] if amounts.after else ["", "Value"],
            [
                [f"Your model's {label}", *row]
                for label, *row in zip(_OF_AMOUNTS.values(), *figures, strict=True)
            ],
            note="The Kolmogorov-Smirnov (KS) distance is the widest between two groups, with its 95% interval.",
        )
    rates = findings.own_decisions[-1].rates
    estimates = {
        "worst impact ratio": worst_ratio(findings.decision_tables[-1] if findings.decision_tables else []),
        "parity gap": rates.parity_gap,
        "true-positive rate gap": rates.true_positive_gap,
        "false-positive rate gap": rates.false_positive_gap,
    }
    note = "A gap is the highest group's rate minus the lowest group's. Brackets show 95% intervals."
    if findings.classes:
        note += " Each gap is that of the class for which it is widest."
    if (checked := findings.probabilities) and checked.is_fitted_on_them:
        note = "Only the rows whose group is known can show whether the repair is fair. Brackets show 95% intervals."
        estimates = {"worst impact ratio, in the known rows": worst_ratio(checked.known_impact)}
    elif checked:
        note += " The ratio and the gaps are linear estimates from the group probabilities."
    estimates[f"accuracy (the most common label scores {number(rates.accuracy_of_commonest)})"] = (
        rates.accuracy
    )
    subject = "The repaired model's" if len(findings.own_decisions) > 1 else "Your model's"
    rows = [
        [f"{subject} {name}", with_interval(estimate)] for name, estimate in estimates.items() if estimate
    ]
    *unrepaired, last = findings.own_decisions
    aucs = [
        (f"{subject} AUC", last.auc),
        *(("The unrepaired score's AUC", model.auc) for model in unrepaired),
    ]
    rows += [[name, with_interval(auc)] for name, auc in aucs if auc]
    return Grid("", ["", "Value"], rows, note=note)


def protection(findings: Findings, measured: Protection) -> Iterator[Grid]:
    """Yield the tables on protection: the strongest attacks, what each unmapped column reveals, and broken rules."""
    views = {
        "Original columns": measured.before,
        "Mapped columns": measured.after,
        "Mapped columns, with the privileged rows left unmapped": measured.after_og,
        "Whole file": measured.whole_file,
    }
    attacks: dict[str, Attack] = {name: attack for name, attack in views.items() if attack}
    yield Grid(
        f"The strongest attacker (random guessing has a balanced error of {number(measured.chance)})",
        [
            "Attacker's input",
            "Attacker",
            "Balanced error",
            "Picked out with 95% precision",
            "Accuracy",
            "Mutual information",
        ],
        [
            [
                name,
                attack.attacker,
                with_interval(attack.ber),
                percent(attack.identified),
                number(attack.accuracy),
                number(attack.mutual_information, 4),
            ]
            for name, attack in attacks.items()
        ],
        words=2,
    )
    if measured.carried:
        yield Grid(
            "What each of the file's other columns reveals by itself",
            ["Column", "Role", "Balanced error"],
            [[leak.column, leak.role, number(leak.after)] for leak in measured.carried],
            words=2,
        )
    if findings.impossible and findings.impossible.rules:
        yield Grid(
            "Impossible rows: rules that real rows follow and mapped protected rows break",
            ["Rule", "Mapped rows that break it", "Share of mapped rows", "Share of real rows"],
            [
                [rule.rule, f"{rule.rows:,}", percent(rule.share), percent(rule.real_share)]
                for rule in findings.impossible.rules[:_MOST_RULES]
            ],
        )


def cost(findings: Findings) -> Iterator[Grid]:
    """Yield the tables of how much the rows changed and how varied they remain, if the cost was measured."""
    if measured := findings.cost:
        parts = {"All": measured.all, "Privileged": measured.privileged, "Protected": measured.protected}
        yield Grid(
            "How much the rows changed",
            ["Rows", "Unchanged rows", "Values changed", "Mean change per value", "Fidelity"],
            [
                [
                    name,
                    of(change.untouched, change.rows),
                    percent(change.cells_changed),
                    with_interval(change.moved),
                    number(change.fidelity, 4),
                ]
                for name, change in parts.items()
            ],
        )
        yield Grid(
            "Diversity and copied rows",
            ["", "Before", "After"],
            [
                [
                    "Diversity (scaled mean distance between two rows)",
                    number(measured.diversity_before),
                    number(measured.diversity_after),
                ],
                [
                    "Share of protected rows equal to a real privileged row",
                    *map(with_interval, (measured.copies_before, measured.copies_after)),
                ],
            ],
        )


def transformation(findings: Findings) -> Iterator[Grid]:
    """Yield the tables of how closely mapped rows resemble privileged rows, if that was measured."""
    if measured := findings.transformation:
        shares = {
            "Protected, before mapping": measured.pc_protected_before,
            "Protected, mapped": measured.pc_protected,
            "All, mapped": measured.pc_all,
            "Real privileged": measured.pc_real_privileged,
        }
        yield Grid(
            "Rows that are classified as privileged",
            ["Rows", "Share, by a classifier trained on the original table"],
            [[rows_name, with_interval(share)] for rows_name, share in shares.items()],
        )
        divergences = {
            "Original privileged rows": measured.from_original_privileged,
            "Mapped privileged rows": measured.from_mapped_privileged,
            "Original protected rows": measured.from_original_protected,
            "Original privileged rows, before the protected rows were mapped": measured.between_original_groups,
        }
        rows = [[name, number(value)] for name, value in divergences.items()]
        yield Grid("Distance of the mapped protected rows", ["From", "Sinkhorn divergence"], rows)


def cases(findings: Findings) -> dict[str, Rates]:
    """Return the rates of each set of decisions, by its title: the user's, and then those of the audit's model.

    A use case has two views: "rc" is the table as mapped, and "og" has the privileged rows left unmapped. The "og"
    view is left out if no privileged row changed, because the two are then the same.
    """
    user_rates = {f"Your decisions, by {model.subject}": model.rates for model in findings.own_decisions}
    # With no mapped table, the gaps of the audit's own model would only be mistaken for those of the user's model.
    if findings.fairness is None or (user_rates and not findings.fairness.use_cases):
        return user_rates
    views_differ = bool(findings.cost and findings.cost.privileged.cells_changed)
    titled = user_rates | {"Original table": findings.fairness.baseline}
    for case in findings.fairness.use_cases:
        if views_differ or case.view == "rc":
            suffix = ", privileged rows left unmapped" if case.view == "og" else ""
            titled[case.name.capitalize() + suffix] = case.rates
    return titled


def fairness(findings: Findings) -> Iterator[Grid]:
    """Yield the fairness tables: the labels by group, each use case's gaps, and the decisions that changed."""
    if findings.fairness is None or findings.labels is None:
        return
    yield by_group("The original labels", findings.labels, errors=False)
    if not findings.own_decisions:
        caption = "The decisions of the audit's own model"
    elif findings.fairness.use_cases:
        caption = "Your decisions, and those of the audit's own model"
    else:
        caption = "Your decisions"
    yield Grid(
        caption,
        ["Use case", "Accuracy", "Parity gap", "True-positive gap", "False-positive gap", "Disparate impact"],
        [
            [
                name,
                *map(
                    with_interval,
                    (
                        rates.accuracy,
                        rates.parity_gap,
                        rates.true_positive_gap,
                        rates.false_positive_gap,
                        rates.disparate_impact,
                    ),
                ),
            ]
            for name, rates in cases(findings).items()
        ],
        note="Always predicting the most common label has an accuracy of "
        f"{number(findings.labels.accuracy_of_commonest)}.",
    )
    if flips := findings.fairness.flips:
        yield Grid(
            "How mapping changes the decisions of a model trained on the original table",
            ["Group", "Rows", "Become favourable", "Become unfavourable", "Change with the random seed"],
            [
                [
                    group.group,
                    *(
                        "not measured" if count is None else f"{count:,}"
                        for count in (group.rows, group.better, group.worse, group.unstable)
                    ),
                ]
                for group in flips
            ],
        )


def by_group(caption: str, rates: Rates, *, errors: bool) -> Grid:
    """Lay out each group's favourable rate. With `errors`, add its accuracy and true- and false-positive rates."""
    header = ["Group", "Favourable", "Rate", "Ratio to the privileged rate"]
    if errors:
        header += ["Accuracy", "True-positive rate", "False-positive rate"]
    rows = []
    for k, group in enumerate(rates.groups):
        ratio = with_interval(group.disparate_impact) if k else "the reference"
        row = [group.group, of(group.favoured, group.rows), percent(group.rate), ratio]
        if errors:
            row += map(number, (group.accuracy, group.true_positive_rate, group.false_positive_rate))
        rows.append(row)
    return Grid(caption, header, rows)


def details(findings: Findings, protection: Protection) -> Iterator[Grid]:
    """Yield the tables that are folded away at the end of the page: every figure, column, group and amount."""
    figures = [[name, number(value)] for name, value in findings.headline.items() if value is not None]
    yield Grid("Every figure, by the name that a requirement uses", ["Figure", "Value"], figures)
    changes = {change.column: change for change in findings.cost.columns} if findings.cost else {}
    mapped = protection.after is not None
    header = ["Column", "Revealing feature", "Balanced error before"]
    if mapped:
        header.append("Balanced error after")
    if changes:
        header += ["Share changed, protected", "Share changed, privileged"]
        header += ["Mean change, protected", "Mean change, privileged"]
    rows = []
    for leak in protection.columns:
        row = [leak.column, leak.through, number(leak.before)]
        if mapped:
            row.append(number(leak.after))
        if change := changes.get(leak.column):
            row += map(percent, (change.changed_protected, change.changed_privileged))
            row += map(number, (change.moved_protected, change.moved_privileged))
        rows.append(row)
    yield Grid("What each column reveals by itself, and how much it changed", header, rows, words=2)
    for name, rates in cases(findings).items():
        yield by_group(f"{name}, by group", rates, errors=True)
    if findings.trade_off:
        yield Grid(
            "Protection and cost at each amount of repair",
            [
                "Repair",
                "Amount",
                "Balanced error",
                "Mean change per protected value",
                "Accuracy",
                "Parity gap",
            ],
            [
                [
                    point.partial,
                    f"{point.amount:g}",
                    *map(number, (point.ber, point.moved_protected, point.accuracy, point.parity_gap)),
                ]
                for point in findings.trade_off
            ],
        )


def provenance(context: Context) -> Grid:
    """Return the table of what is needed to repeat the audit: the settings, the digests and the software versions."""
    entries = {
        **context.method,
        **context.settings,
        "rows in the table": f"{context.table_rows:,}",
        **{f"SHA-256 of the {name}": digest for name, digest in context.sha256.items()},
        "versions": ", ".join(f"{name} {version}" for name, version in context.versions.items()),
    }
    rows = [
        [name.replace("_", " "), ", ".join(map(str, value)) if isinstance(value, list) else str(value)]
        for name, value in entries.items()
    ]
    return Grid("", ["Item", "Value"], rows, words=2)
