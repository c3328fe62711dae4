"""What AIF360's classes become in fairmap. The comments show the AIF360 code that each step replaces."""

from fairmap import QuantileRepair, SequentialMap, audit
from fairmap.datasets import make_lipton

train, test = make_lipton(), make_lipton(random_state=1)

# BinaryLabelDataset(df=..., label_names=["hired"], protected_attribute_names=["gender"], favorable_label=1)
# There is no dataset class. You keep your data frame, with its text and its blanks, and name the columns' roles.
roles = {"sensitive": "gender", "privileged": "man", "label": "hired", "favourable": "yes"}

# BinaryLabelDatasetMetric(dataset, unprivileged_groups=..., privileged_groups=...).disparate_impact()
ratio = audit(test, sensitive="gender", decision="hired").headline["impact_ratio"]
print(f"The labels have an impact ratio of {ratio:.2f}.")

# DisparateImpactRemover(repair_level=1.0).fit_transform(dataset)
# QuantileRepair is the same method, with `amount` for `repair_level`. It can also be applied to later rows.
# SequentialMap repairs the columns jointly, so it also hides what they reveal in combination.
for repair in (QuantileRepair(**roles, amount=1.0), SequentialMap(**roles)):
    error = audit(test, repair.fit(train).transform(test), **roles).headline["ber"]
    print(f"{type(repair).__name__}: the best attacker's balanced error is {error:.2f}, where 0.5 is chance.")
