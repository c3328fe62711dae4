"""Three of Fairlearn's tools, each beside its counterpart in fairmap."""

from fairlearn.metrics import demographic_parity_difference
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.preprocessing import CorrelationRemover
from sklearn.linear_model import LogisticRegression

from fairmap import FairClassifier, SequentialMap, audit
from fairmap.datasets import make_lipton

train, test = make_lipton(), make_lipton(random_state=1)
inputs = ["hair_length", "work_experience"]
X, y, gender = train[inputs], 1 * (train["hired"] == "yes"), train["gender"]
new_X, new_y, new_gender = test[inputs], 1 * (test["hired"] == "yes"), test["gender"]

# ThresholdOptimizer becomes FairClassifier, and its `constraints` become `criterion`.
for classifier in (
    ThresholdOptimizer(estimator=LogisticRegression(), constraints="demographic_parity"),
    FairClassifier(LogisticRegression(), criterion="parity", privileged="man"),
):
    classifier.fit(X, y, sensitive_features=gender)
    decisions = classifier.predict(new_X, sensitive_features=new_gender)

    # The metrics become one audit, whose report also has each figure's interval.
    theirs = demographic_parity_difference(new_y, decisions, sensitive_features=new_gender)
    ours = audit(new_X, sensitive_features=new_gender, decision=decisions).headline["parity_gap"]
    print(
        f"{type(classifier).__name__}: the parity gap is {theirs:.3f} by Fairlearn, and {ours:.3f} by fairmap."
    )

# CorrelationRemover becomes SequentialMap, which removes every kind of dependence, and not only the linear kind.
remover = CorrelationRemover(sensitive_feature_ids=["is_man"]).fit(X.assign(is_man=1 * (gender == "man")))
decorrelated = new_X.copy()
decorrelated[inputs] = remover.transform(new_X.assign(is_man=1 * (new_gender == "man")))
fair_map = SequentialMap(privileged="man").fit(X, sensitive_features=gender)
mapped = fair_map.transform(new_X, sensitive_features=new_gender)

for name, rows in (("CorrelationRemover", decorrelated), ("SequentialMap", mapped)):
    error = audit(new_X, rows, sensitive_features=new_gender, privileged="man").headline["ber"]
    print(f"{name}: the best attacker's balanced error is {error:.2f}, where 0.5 is chance.")
