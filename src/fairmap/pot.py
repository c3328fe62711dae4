"""POT, imported when it is needed: that is slow, and brings in JAX, which applying a map must not."""

from typing import Any

import numpy as np


def import_pot() -> Any:
    # Importing it draws from NumPy's global generator, which is the user's.
    state = np.random.get_state()  # noqa: NPY002
    import ot

    np.random.set_state(state)  # noqa: NPY002
    return ot
