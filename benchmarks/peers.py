"""Other libraries' repairs and synthesisers.

Each repair is given the same rows, and decoded to valid rows as generously as we can. Each synthesiser keeps its
default settings, and gets the help that its function describes.
"""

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


def synthpop(table: pd.DataFrame) -> pd.DataFrame:
    """It returns real values in single precision, such as 8.1999998. We restore them, or they would break rules."""
    from synthpop import Synthesiser

    synthesiser = Synthesiser(random_seed=0)
    try:
        synthesiser.fit(table)
    except KeyError:  # It can fail on text columns that are mostly blank, unless a blank is a category.
        synthesiser.fit(table.fillna(dict.fromkeys(table.select_dtypes(exclude="number"), "")))
    new = synthesiser.generate()
    for name in table.select_dtypes("number"):
        real = table[name].dropna().unique()
        exact = dict(zip(real.astype(np.float32).tolist(), real.tolist(), strict=True))
        new[name] = new[name].astype(np.float32).astype(float).map(exact)
    return new


def gaussian_copula(table: pd.DataFrame) -> pd.DataFrame:
    """Where SDV guesses from a column's name that it should make up cities or ids, we correct it, as its guide asks."""
    from sdv.metadata import Metadata
    from sdv.single_table import GaussianCopulaSynthesizer

    tables = {"people": table}
    metadata = Metadata.detect_from_dataframes(tables, infer_keys=None)
    for name, column in list(metadata.tables["people"].columns.items()):
        if column["sdtype"] not in ("numerical", "categorical", "ordinal", "boolean", "datetime"):
            is_amount = pd.api.types.is_numeric_dtype(table[name]) and table[name].nunique() > 10
            sdtype = "numerical" if is_amount else "categorical"
            metadata.update_column(column_name=name, table_name="people", sdtype=sdtype)
    synthesiser = GaussianCopulaSynthesizer(metadata)
    synthesiser.fit(tables)
    return synthesiser.sample(len(table))["people"]


# Each name is that of the library's module. Each function returns as many new rows as it is given.
SYNTHESISERS = {"synthpop": synthpop, "sdv": gaussian_copula}
