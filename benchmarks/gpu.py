"""The times of the adversarial methods on the device that JAX chooses, and how well their maps hide the group.

    python -m benchmarks.gpu
    JAX_PLATFORMS=cpu python -m benchmarks.gpu

Each time is that of a whole command, so it includes starting Python and compiling the training loop.
"""

import tempfile
from pathlib import Path

import jax
import optuna

from benchmarks.measuring import hardware, print_row, spent
from fairmap import audit, load
from fairmap.datasets import make_lipton, make_loans
from fairmap.messages import quietly

_METHODS = ("fm", "wgan", "attgan", "gansan", "gansan-om")
_TABLES = {
    "Lipton": (make_lipton, 2000, {"sensitive": "gender", "privileged": "man", "label": "hired"}),
    "Loans": (make_loans, 50_000, {"sensitive": "sex", "privileged": "male", "label": "approved"}),
}
_NEW_ROWS, _TRIALS = 4000, 8


def ber(path: Path, new_rows, roles: dict[str, str]) -> str:
    """The audit's balanced error on rows that the saved map was not fitted on."""
    with quietly():
        report = audit(new_rows, load(path).transform(new_rows), attackers="fast", **roles)
    return f"{report.headline['ber']:.3f}"


def trials_an_hour(folder: Path) -> float:
    """The rate of a search's trials alone, without its final cross-validation and fit."""
    trials = optuna.load_study(study_name="fairmap", storage=f"sqlite:///{folder / 'study.sqlite'}").trials
    return 3600 * len(trials) / (trials[-1].datetime_complete - trials[0].datetime_start).total_seconds()


def measure(name: str, folder: Path) -> None:
    make, rows, roles = _TABLES[name]
    table, new_rows, saved = folder / "in.csv", make(_NEW_ROWS, random_state=1), folder / "map.fairmap"
    make(rows).to_csv(table, index=False)
    words = [table, "--seed", 0, "--force", *(f"--{role}={value}" for role, value in roles.items())]
    for method in _METHODS:
        taken, _ = spent("-m", "fairmap", "fit", *words, "--method", method, "-o", saved)
        print_row(name, f"`fit --method {method}`", f"{taken:.1f}", ber(saved, new_rows, roles))
    words += ["--method", "fm", "--trials", _TRIALS, "--checkers", "logistic"]
    taken, _ = spent("-m", "fairmap", "search", *words, "-o", folder)
    speed = f"{taken:.0f} ({trials_an_hour(folder):.0f} trials an hour)"
    print_row(name, f"`search`, {_TRIALS} trials", speed, ber(saved, new_rows, roles))


def main() -> None:
    print(f"{hardware()}, JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print_row("Table", "Command", "Seconds", "BER", header=True)
    for name in _TABLES:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))


if __name__ == "__main__":
    main()
