"""A Griffe extension that gives the API reference the docstrings that `help` shows."""

import inspect
import re
from typing import Any

import griffe


class CompletedDocstrings(griffe.Extension):
    """An estimator's docstring gains its inherited keywords when the class is created, so the source lacks them."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring and cls.path.startswith("fairmap.methods."):
            text = inspect.cleandoc(griffe.dynamic_import(cls.path).__doc__)
            # Griffe would print a set of choices, such as {"auto", "direct"}, as if it were a tuple.
            cls.docstring.value = re.sub(
                r'(?<= : )\{(".*?")\}', lambda choices: choices[1].replace(", ", " or "), text
            )
