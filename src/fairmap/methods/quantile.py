"""The Disparate Impact Remover: each column repaired by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairmap.encoding.binning import hides_rare_numbers
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.strata import Strata
from fairmap.methods.base import TARGETS, VARIANTS, BaseMap
from fairmap.models.quantiles import fit_marginals
from fairmap.table.people import has_repeats
from fairmap.table.sampling import MOST_ROWS
from fairmap.transport.quantiles import MatchQuantiles
from fairmap.transport.step import Step


@dataclass(kw_only=True, eq=False, repr=False)
class QuantileRepair(BaseMap):
    """Send each value to the same quantile of the groups' median, or of the privileged group.

    Categories and blanks are equalised too. Columns are repaired one at a time, so whatever the groups
    show only through the dependence between columns remains.

    Parameters
    ----------
    target : {"barycenter", "privileged"}, default="barycenter"
        The median of the groups' quantiles and the mean of their shares of a category (the method ``dirm``), or
        the privileged group's, which is left untouched (``dirm-om``).
    variant : {"default", "paper"}, default="default"
        "paper" makes ``dirm-om`` that of Gambs and Ngueveu: the privileged group is left untouched, but the others
        still go to the median, so they move only part of the way.

    References
    ----------
    Feldman, Friedler, Moeller, Scheidegger and Venkatasubramanian (2015). Certifying and removing disparate impact.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairmap import QuantileRepair
    >>> table = pd.DataFrame({"sex": list("FFFMMM"), "pay": [10, 20, 30, 30, 40, 50]})
    >>> QuantileRepair(sensitive="sex", privileged="M").fit_transform(table)["pay"].tolist()
    [20, 30, 40, 20, 30, 40]
    """

    target: str = "barycenter"
    variant: str = "default"

    takes_weights: ClassVar[bool] = True
    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": TARGETS, "variant": VARIANTS}

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        strata = Strata.learn(data)
        hides_rare = hides_rare_numbers(data.people, store_rows=self.store_rows) or has_repeats(data.people)
        marginals = fit_marginals(data.as_repeated_rows(MOST_ROWS), strata, hides_rare=hides_rare)
        spares = self.target == "privileged"
        return [MatchQuantiles(strata, marginals, spares and self.variant != "paper", spares)]
