"""Measure a model's adverse impact, repair its decisions, and export the repair as SQL."""

from sklearn.linear_model import LogisticRegression

from fairmap import DecisionRepair, audit
from fairmap.datasets import make_loans

inputs = ["age", "years_of_education", "hours"]
training, past, new = (make_loans(4000, random_state=seed) for seed in range(3))
model = LogisticRegression().fit(training[inputs], training["approved"])
past, new = (
    table[["sex", "approved"]].assign(score=model.predict_proba(table[inputs])[:, 1]) for table in (past, new)
)

settings = {"sensitive": "sex", "label": "approved", "favourable": "yes", "score": "score", "approve": 0.3}
repair = DecisionRepair(**settings, privileged="male", min_ratio=0.9).fit(past)

figures = audit(new, fitted_map=repair).headline
print(f"On new applicants, the impact ratio goes from {figures['impact_ratio_before']:.2f}", end=" ")
print(f"to {figures['impact_ratio']:.2f}.")
print(repair.to_sql("applicants", dialect="postgres"))
