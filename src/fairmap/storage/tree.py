"""Stored objects as a JSON tree beside a set of arrays, and back. `docs/map-format.md` gives the rules."""

from hashlib import sha256
from typing import Any

import numpy as np

from fairmap.messages import FairmapError, quoted
from fairmap.stored import LAYOUTS

Arrays = dict[str, np.ndarray[Any, Any]]


class UnknownPart(Exception):
    pass


def to_tree(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        # Named by content, so that an array which many parts share is written once.
        array = np.array(value, order="C")
        key = sha256(f"{array.dtype.name} {array.shape}".encode() + array.tobytes()).hexdigest()[:16]
        arrays[key] = array
        return {"array": key}
    if layout := LAYOUTS.get(type(value)):
        tag = (
            {"type": layout.name}
            if layout.version is None
            else {"op": layout.name, "version": layout.version}
        )
        return tag | {key: to_tree(getattr(value, name), arrays) for name, key in layout.keys.items()}
    if isinstance(value, dict):
        return {"pairs": [[to_tree(key, arrays), to_tree(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [to_tree(item, arrays) for item in value]
    if isinstance(value, np.generic):
        return to_tree(value.item(), arrays)
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    raise FairmapError(
        f"The map holds a {type(value).__name__}, and a map file takes only finite numbers, text, lists, dicts, "
        "arrays of numbers and classes marked with fairmap.stored.stored."
    )


def from_tree(tree: Any, arrays: Arrays) -> Any:
    classes = {(layout.name, layout.version): cls for cls, layout in LAYOUTS.items()}

    def build(node: Any) -> Any:
        match node:
            case {"op": name} | {"type": name}:
                if (cls := classes.get((name, node.get("version")))) is None:
                    raise UnknownPart(
                        quoted(name) + (f" in version {node['version']:d}" if "op" in node else "")
                    )
                given = {**LAYOUTS[cls].added, **node}
                return cls(**{attribute: build(given[key]) for attribute, key in LAYOUTS[cls].keys.items()})
            case {"array": key}:
                return arrays[key]
            case {"pairs": pairs}:
                return {tuple(key) if isinstance(key, list) else key: build(item) for key, item in pairs}
            case list():
                return [build(item) for item in node]
        return node

    return build(tree)
