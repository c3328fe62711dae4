"""Other libraries' repairs, each given the same rows, and decoded to valid rows as generously as we can."""

import numpy as np
import pandas as pd


class Coding:
    """Numbers standardised and categories one-hot, with a mark for each blank; and the way back."""

    def __init__(self, train: pd.DataFrame) -> None:
        self.train, self.numbers = train, list(train.select_dtypes("number"))
        self.levels = {name: train[name].dropna().unique() for name in train if name not in self.numbers}
        self.with_blanks = list(train.columns[train.isna().any()])

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        numbers = (table[self.numbers] - self.train[self.numbers].mean()) / self.train[self.numbers].std()
        hot = [table[name].to_numpy()[:, None] == np.array(levels) for name, levels in self.levels.items()]
        return np.column_stack([numbers.fillna(0), *hot, table[self.with_blanks].isna()]).astype(float)

    def decode(self, points: np.ndarray) -> pd.DataFrame:
        columns = {}
        for name, scores in zip(self.numbers, points.T, strict=False):
            known = np.unique(self.train[name].dropna())
            values = scores * self.train[name].std() + self.train[name].mean()
            columns[name] = known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]
        start = len(self.numbers)
        for name, levels in self.levels.items():
            columns[name] = levels[points[:, start : start + len(levels)].argmax(axis=1)]
            start += len(levels)
        table = pd.DataFrame(columns)[list(self.train)]
        for name, marks in zip(self.with_blanks, points[:, start:].T, strict=False):
            table[name] = table[name].mask(marks > 0.5)
        return table


def correlation_remover(train, train_protected, test, protected):
    from fairlearn.preprocessing import CorrelationRemover

    coding = Coding(train)
    remover = CorrelationRemover(sensitive_feature_ids=[0]).fit(np.c_[train_protected, coding.encode(train)])
    return coding.decode(remover.transform(np.c_[protected, coding.encode(test)]))


def disparate_impact_remover(train, train_protected, test, protected):
    """It keeps no fitted state, so it repairs the test rows by themselves."""
    from aif360.algorithms.preprocessing import DisparateImpactRemover
    from aif360.datasets import BinaryLabelDataset

    coding = Coding(train)
    table = pd.DataFrame(coding.encode(test)).add_prefix("c").assign(group=protected * 1.0, label=0.0)
    dataset = BinaryLabelDataset(df=table, label_names=["label"], protected_attribute_names=["group"])
    return coding.decode(DisparateImpactRemover().fit_transform(dataset).features)


def emd_transport(train, train_protected, test, protected):
    """With enough steps to converge, which its default is not."""
    from ot.da import EMDTransport

    coding = Coding(train)
    known, points = coding.encode(train), coding.encode(test)
    transport = EMDTransport(max_iter=10**9).fit(Xs=known[train_protected], Xt=known[~train_protected])
    moved = coding.decode(transport.transform(Xs=points[protected]))
    return pd.concat([test[~protected], moved.set_axis(test.index[protected])]).loc[test.index]


PEERS = {
    "Fairlearn CorrelationRemover": correlation_remover,
    "AIF360 DisparateImpactRemover": disparate_impact_remover,
    "POT EMDTransport": emd_transport,
}
