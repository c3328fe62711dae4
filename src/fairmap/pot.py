"""Lazy import of POT, the Python Optimal Transport library.

Importing POT is slow and also imports JAX. Applying a map must not import JAX, so POT is loaded only when needed.
"""

from typing import Any

import numpy as np


def import_pot() -> Any:
    # Importing POT draws from NumPy's global random generator. That generator belongs to the user, so its state is
    # restored afterwards.
    state = np.random.get_state()  # noqa: NPY002
    import ot

    np.random.set_state(state)  # noqa: NPY002
    return ot
