"""Merge docstrings, so that `help` on a map also shows the parameters and attributes that it inherits."""

import inspect
import re

_ORDER = ("", "Parameters", "Attributes", "References", "Examples")
_INHERITED = ("Parameters", "Attributes")


def with_inherited_sections(docstring: str, parents_docstring: str) -> str:
    """Return a numpydoc `docstring` with the parent's Parameters and Attributes appended to those sections."""
    sections, inherited = _sections(docstring), _sections(parents_docstring)
    for name in _INHERITED:
        sections[name] = "\n".join(filter(None, [sections.get(name), inherited.get(name)]))
    names = [name for name in dict.fromkeys([*_ORDER, *sections]) if sections.get(name)]
    return "\n\n".join(f"{name}\n{'-' * len(name)}\n{sections[name]}".lstrip() for name in names)


def _sections(docstring: str) -> dict[str, str]:
    """Split a numpydoc docstring into {heading: text}. The text before the first heading has the key ""."""
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.cleandoc(docstring), flags=re.MULTILINE)]
    return {name: text.strip("\n") for name, text in zip(parts[::2], parts[1::2], strict=True)}
