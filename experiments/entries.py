"""The methods that the experiments compare, and the figures that are recorded for a fitted one."""

from experiments.setting import Budget, Task
from fairmap.auditing.audit import Audit
from fairmap.auditing.metrics.transformation import measure_divergences
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.base import BaseMap
from fairmap.methods.registry import make_map
from fairmap.workflows.scoring import score

#: The entry for Fair Mapping as its paper describes it.
PAPER = "Paper's FM"
# The paper's variant has no gate that leaves privileged rows alone, so it starts from a higher weight on them.
_AS_PUBLISHED = {"variant": "paper", "lambda_rec": 1.0}
#: The paper's instances of Fair Mapping, which its Figure 9 compares. Each entry is (method, settings).
VARIANTS = {
    PAPER: ("fm", _AS_PUBLISHED),
    "FM, accuracy loss": ("fm", _AS_PUBLISHED | {"protection": "accuracy"}),
    "FM, with MI": ("fm", _AS_PUBLISHED | {"mutual_information": "on"}),
    "FM2D": ("fm", _AS_PUBLISHED | {"trunk": "apart"}),
}
#: The methods that the paper compares Fair Mapping with.
BASELINES = {
    name: (name.lower(), {"variant": "paper"})
    for name in ("WGAN", "AttGAN", "GANSan", "GANSan-OM", "DIRM", "DIRM-OM")
}
#: fairmap's own methods.
OURS = {name: (name, {}) for name in ("fm", "sequential", "blind")}
ENTRIES = VARIANTS | BASELINES | OURS

#: The Sinkhorn divergences of the mapped protected rows, in the order of `measure_divergences`.
DIVERGENCES = ("from_original_privileged", "from_mapped_privileged", "from_original_protected")


def unfitted_map(entry: str, task: Task, budget: Budget) -> BaseMap:
    """Return the entry's map with its starting settings."""
    method, settings = ENTRIES[entry]
    unfitted = make_map(method, **task.roles, **settings, random_state=0, allow_drift=True)
    if budget.quick and isinstance(unfitted, AdversarialMap):
        unfitted.set_params(steps=12, hidden=4)
    return unfitted


def trial_attackers(task: Task) -> list[str]:
    """Return the attackers that score a trial: the paper's, unless its SVM would take longer than the training."""
    return ["boosting", "svm"] if len(task.frame) < 10_000 else ["trees", "linear"]


def figures_of(audit: Audit) -> dict[str, float]:
    """Return a search's figures and the divergences."""
    divergences = measure_divergences(audit.data)
    return score(audit) | dict(zip(DIVERGENCES, divergences, strict=False))
