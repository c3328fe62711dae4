"""Train a model on mapped rows, so that it cannot treat the groups differently."""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from fairmap import SequentialMap
from fairmap.datasets import make_lipton

train, test = make_lipton(), make_lipton(random_state=1)
inputs = ["hair_length", "work_experience"]

plain = LogisticRegression().fit(train[inputs], train["hired"])
# The map reads the column "gender", and leaves it out of the rows that it passes to the model.
fair = make_pipeline(
    SequentialMap(sensitive="gender", privileged="man", favourable="yes"), LogisticRegression()
)
fair.fit(train[["gender", *inputs]], train["hired"])

offers = test.assign(
    plain=plain.predict(test[inputs]) == "yes", fair=fair.predict(test[["gender", *inputs]]) == "yes"
)
print("The share of each group that gets an offer:")
print(offers.groupby("gender")[["plain", "fair"]].mean().round(2))
