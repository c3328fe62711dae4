"""Tables and measures that several tests share. The attacker here owes nothing to the package."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from typer.testing import CliRunner

from fairmap.cli import app
from fairmap.methods.registry import METHODS, make_map
from fairmap.transport.chain_steps import RedrawValues

ADVERSARIAL = ["fm", "wgan", "attgan", "gansan", "gansan-om"]
CLASSICAL = [name for name in METHODS if name not in [*ADVERSARIAL, "score", "decision"]]
ONTO_B = {"sensitive": "group", "privileged": "B", "random_state": 0}
LOAN_ROLES = {"sensitive": "sex", "privileged": "male", "label": "approved", "favourable": "yes"}
LOAN_WORDS = [word for name, value in LOAN_ROLES.items() for word in (f"--{name}", value)]


def quick_map(method, **settings):
    brief = {"steps": 12, "hidden": 8} if method in ADVERSARIAL else {}
    return make_map(method, **{"random_state": 0, "store_rows": True} | brief | settings)


def two_groups(a, b):
    """`a` and `b` are the values of one column, x, or dicts of columns."""
    parts = [pd.DataFrame(own if isinstance(own, dict) else {"x": own}) for own in (a, b)]
    return pd.concat(
        [part.assign(group=name) for part, name in zip(parts, "AB", strict=True)], ignore_index=True
    )


def attack(table, groups, *, recurrence=False):
    """A forest's balanced error in guessing the groups."""
    dates = table.select_dtypes(["datetime", "datetimetz"])
    plain = table.assign(**{name: dates[name].astype("int64") for name in dates})
    features = pd.get_dummies(plain, dummy_na=True).astype(float).fillna(-1e9).to_numpy()
    if recurrence:
        counts = [table[name].map(table[name].value_counts()).fillna(0) for name in table]
        features = np.column_stack([features, *counts])
    forest = RandomForestClassifier(
        40, min_samples_leaf=20, max_features=0.4, class_weight="balanced", random_state=0
    )
    groups = np.asarray(groups)
    guesses = cross_val_predict(forest, features, groups, cv=StratifiedKFold(3, shuffle=True, random_state=0))
    return 1 - balanced_accuracy_score(groups, guesses)


def changed(before, after):
    """Which cells of `after` differ, with blanks equal to blanks."""
    before = before[after.columns]
    same = before.astype(object).fillna("\0").to_numpy() == after.astype(object).fillna("\0").to_numpy()
    return pd.DataFrame(~same, after.index, after.columns)


def fairmap(*words, status=0, stdin=None):
    result = CliRunner().invoke(app, list(map(str, words)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def page_text(path="out/report.html"):
    return " ".join(html.unescape(Path(path).read_text("utf-8")).split())


def read_text(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def payroll(people=400):
    """Twelve months of each person."""
    rng = np.random.default_rng(0)
    women = rng.random(people) < 0.45
    born = pd.Timestamp("1955-01-01") + pd.to_timedelta(rng.integers(0, 14_000, people) + 2000 * women, "D")
    staff = pd.DataFrame(
        {
            "number": np.arange(people) + 1000,
            "name": [f"Person {k}" for k in range(people)],
            "sex": np.where(women, "F", "M"),
            "born": born.strftime("%Y-%m-%d"),
            "diagnosis": ["one of a kind", *rng.choice(["none", "asthma", "diabetes"], people - 1)],
        }
    )
    table = staff.merge(pd.DataFrame({"month": range(1, 13)}), how="cross")
    return table.assign(pay=rng.lognormal(8 - 0.2 * (table["sex"] == "F"), 0.3).round(2))


ROWS = 4500


def mapped_a(build, method="sequential", **settings):
    """Group A's held-out rows once mapped, group B's, and the rules that were found."""
    rng = np.random.default_rng(1)
    a = rng.random(ROWS) < 0.4
    table = pd.DataFrame(build(rng, a)).assign(group=np.where(a, "A", "B"))
    fitted = quick_map(method, **ONTO_B, **settings).fit(table[:3000])
    mapped, a = fitted.transform(table[3000:]), a[3000:]
    schema = fitted.schema_
    assert changed(table[3000:], mapped)[a].any(axis=1).mean() > 0.1
    if any(isinstance(step, RedrawValues) for step in fitted.fitted_map_.steps):
        # A redraw changes privileged values on purpose. Without it, they must stay as they are.
        unmoved = (
            quick_map(method, **ONTO_B, **settings, redraw_values=False)
            .fit(table[:3000])
            .transform(table[3000:])
        )
    else:
        unmoved = mapped
    assert not changed(table[3000:], unmoved)[~a].any(axis=None)
    return mapped[a], mapped[~a], " ".join(schema.rules.describe([c.name for c in schema.columns]))


def applicants(rows=4000, seed=0, groups=2):
    """Scored applicants. The score is the true probability of repaying, and is lower in every group but "g0"."""
    rng = np.random.default_rng(seed)
    number = rng.integers(groups, size=rows)
    gap = (number > 0) * (0.5 + number % 3 / 4)
    income, debt = rng.normal(-gap, 1), rng.normal(0.5 * gap, 1)
    score = 1 / (1 + np.exp(0.6 * debt - income - rng.normal(0.8, 1, rows)))
    return pd.DataFrame(
        {
            "group": [f"g{k}" for k in number],
            "income": (50_000 * np.exp(income / 3)).round(-1),
            "debt": np.where(rng.random(rows) < 0.05, np.nan, debt.round(2)),
            "area": np.array(["Côte d'Or", "north", "South", "east"])[
                rng.binomial(3, 0.3 + 0.3 * (number > 0))
            ],
            "score": score,
            "repaid": rng.random(rows) < score,
        }
    )


SCORED = {"sensitive": "group", "privileged": "g0", "score": "score", "label": "repaid", "favourable": True}
