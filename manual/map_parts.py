"""Write docs/map-parts.md, which lists the keys of every step and part of a map file.

    python -m manual.map_parts

The text comes from the classes in `fairmap.stored.LAYOUTS`: their docstrings, and the comments on their fields.
"""

import ast
import inspect
import json
import re
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from fairmap.arrays import Floats, Ints, Mask
from fairmap.storage.mapfile import register_stored_classes
from fairmap.stored import LAYOUTS

PAGE = Path(__file__).parents[1] / "docs/map-parts.md"

_INTRODUCTION = """\
<!-- Written by `python -m manual.map_parts`. To change the text, edit the docstrings and comments of the classes. -->

# The parts of a map file

This page lists every step and part that a [map file](map-format.md) can hold, with all its keys.
[Applying a map](map-format.md#applying-a-map) says how they work together, and
[Terms](map-format.md#terms) defines the words.

- A step has a version, and any other part has none.
- Columns, variables, groups and codes are referred to by their indices, which start at 0.
- fairmap writes every key. Where older files lack a key, its row gives the value to assume for them.
"""
# The page's sections. A class goes in the first one whose prefix matches its module.
_SECTIONS = {
    "The map and its schema": (
        "transport.fitted_map",
        "transport.schema",
        "transport.keying",
        "transport.drift",
    ),
    "Columns, roles and groups": ("table",),
    "Rules and their functions": ("rules",),
    "Variables and their codes": ("encoding",),
    "Steps and their models": ("transport",),
    "Parts that only older files have": ("storage",),
    "Other parts": ("",),
}
_PLAIN_TYPES = {
    Floats: "float array",
    Ints: "integer array",
    Mask: "Boolean array",
    bool: "Boolean",
    int: "integer",
    float: "number",
    str: "text",
    NoneType: "null",
    Any: "any value",
}


def page() -> str:
    """Return the whole page, as Markdown."""
    register_stored_classes()
    remaining = sorted(
        (cls for cls in LAYOUTS if cls.__module__.startswith("fairmap.")),
        key=lambda cls: (LAYOUTS[cls].name, LAYOUTS[cls].version),
    )
    blocks = [_INTRODUCTION]
    for title, modules in _SECTIONS.items():
        members = [cls for cls in remaining if cls.__module__.removeprefix("fairmap.").startswith(modules)]
        remaining = [cls for cls in remaining if cls not in members]
        if members:
            blocks += [f"## {title}\n", *map(_entry, members)]
    return "\n".join(blocks)


def _heading(cls: type) -> str:
    layout = LAYOUTS[cls]
    return layout.name if layout.version is None else f"{layout.name}, version {layout.version}"


def _entry(cls: type) -> str:
    """Return one class's heading, its docstring, and a table with a row for each of its keys."""
    layout, types = LAYOUTS[cls], get_type_hints(cls)
    comments = {name: text for base in reversed(cls.__mro__) for name, text in _field_comments(base).items()}
    lines = [f"### {_heading(cls)}", ""]
    if docstring := ast.get_docstring(_definition(cls)[0]):
        lines += [docstring, ""]
    lines += [
        f"In Python: `{cls.__module__}.{cls.__qualname__}`.",
        "",
        "| Key | Type | Meaning |",
        "|---|---|---|",
    ]
    for attribute, key in layout.keys.items():
        meaning = _sentence(comments.get(attribute, ""))
        if key in layout.added:
            meaning = f"{meaning} If absent: `{json.dumps(layout.added[key])}`.".lstrip()
        lines.append(f"| `{key}` | {_type_name(types[attribute])} | {meaning} |")
    return "\n".join(lines) + "\n"


def _definition(cls: type) -> tuple[ast.ClassDef, list[str]]:
    """Return a class's syntax tree, and the lines of the module that defines it."""
    definitions, lines = _parsed(inspect.getfile(cls))
    return definitions[cls.__name__], lines


@cache
def _parsed(path: str) -> tuple[dict[str, ast.ClassDef], list[str]]:
    source = Path(path).read_text("utf-8")
    classes = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)}
    return classes, source.splitlines()


def _field_comments(cls: type) -> dict[str, str]:
    """Return the comment on each field that `cls` itself declares: the lines just above it, and any text beside it."""
    if not cls.__module__.startswith("fairmap."):
        return {}
    definition, lines = _definition(cls)
    comments = {}
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            first = node.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            source = "\n".join(lines[first : node.end_lineno])
            if texts := re.findall(r"  #:? (?!type:|noqa)(.*)", source):
                comments[ast.unparse(node.target)] = " ".join(texts)
    return comments


def _sentence(comment: str) -> str:
    """Return a comment as a sentence that can stand in a Markdown table."""
    text = comment[:1].upper() + comment[1:] if re.match(r"[a-z]+\b", comment) else comment
    text = text.replace(" -> ", " → ").replace("|", r"\|")
    return text + "." if text and not text.endswith(".") else text


def _type_name(hint: Any) -> str:
    """Return a type in the words of the file format, with a link for each stored class."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in _PLAIN_TYPES:
        return _PLAIN_TYPES[hint]
    if hint in LAYOUTS:
        return f"[{LAYOUTS[hint].name}](#{_heading(hint).replace(',', '').replace(' ', '-')})"
    if origin in (Union, UnionType):
        return " or ".join(map(_type_name, arguments))
    if origin is list:
        return f"list of {_type_name(arguments[0])}"
    if origin is tuple:
        return f"({', '.join(map(_type_name, arguments))})"
    if origin is dict:
        return f"mapping of {_type_name(arguments[0])} → {_type_name(arguments[1])}"
    return f"any {hint.__name__.lower()}"  # a base class, such as Rule


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
