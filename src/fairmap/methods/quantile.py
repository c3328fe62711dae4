"""The Disparate Impact Remover, which repairs each column separately."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairmap.encoding.binning import hides_rare_numbers
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.strata import Strata
from fairmap.methods.base import TARGETS, VARIANTS, BaseMap
from fairmap.methods.settings import Constraints, one_of
from fairmap.models.quantiles import fit_marginals
from fairmap.models.settings import FitSettings
from fairmap.rules.finding.settings import EndingSettings
from fairmap.table.people import has_repeats
from fairmap.table.sampling import MOST_ROWS
from fairmap.transport.quantiles import MatchQuantiles
from fairmap.transport.step import Step


@dataclass(kw_only=True, eq=False, repr=False)
class QuantileRepair(BaseMap):
    """Move each value to the same quantile of a target distribution, one column at a time.

    The shares of categories and of blanks are equalised too. Because the columns are repaired separately, the
    dependence between columns can still reveal the group.

    Parameters
    ----------
    target : {"barycenter", "privileged"}, default="barycenter"
        "barycenter" (the method ``dirm``) targets the median of the groups' quantiles, and the mean of their shares of
        each category. "privileged" (the method ``dirm-om``) targets the privileged group's distribution, and leaves
        that group unchanged.
    variant : {"default", "paper"}, default="default"
        With the privileged target, "paper" selects ``dirm-om`` as Gambs and Ngueveu define it. The privileged group is
        left unchanged, but the other groups still go to the median, so they move only part of the way.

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

    # An ending is mapped apart from its amount here, so it cannot say whether the new amount should be a frequent one.
    fit_settings: ClassVar[FitSettings] = FitSettings(endings=EndingSettings(maps_frequency=False))
    takes_weights: ClassVar[bool] = True
    parameter_constraints: ClassVar[Constraints] = {"target": one_of(*TARGETS), "variant": one_of(*VARIANTS)}

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        strata = Strata.learn(data)
        hides_rare = hides_rare_numbers(data.people, store_rows=self.store_rows) or has_repeats(data.people)
        marginals = fit_marginals(data.as_repeated_rows(MOST_ROWS), strata, hides_rare=hides_rare)
        spares_privileged = self.target == "privileged"
        onto_privileged = spares_privileged and self.variant != "paper"
        return [MatchQuantiles(strata, marginals, onto_privileged, spares_privileged)]
