"""Convert stored objects to a JSON tree and a set of named arrays, and back. See `docs/map-format.md`."""

from hashlib import sha256
from typing import Any

import numpy as np

from fairmap.messages import FairmapError, quoted
from fairmap.stored import LAYOUTS

Arrays = dict[str, np.ndarray[Any, Any]]


class UnknownPart(Exception):
    """Raised when a map file's JSON names a class that is not registered with `fairmap.stored.stored`.

    The message is the class's stored name in quotes. If the class is a step of the map, its version follows the name.
    """


def to_tree(value: Any, arrays: Arrays) -> Any:
    """Return `value` as data that JSON can hold. Its arrays are added to `arrays`, and the tree refers to them by name.

    Raises `FairmapError` if the value contains anything that a map file cannot store.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        # An array is named by a hash of its content, so one that several objects share is written only once.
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
        f"The map cannot be saved, because it holds a {type(value).__name__}. A map file can store only finite "
        "numbers, text, lists, dicts, arrays of numbers, and classes that are decorated with fairmap.stored.stored."
    )


def from_tree(tree: Any, arrays: Arrays) -> Any:
    """Invert `to_tree`. Only registered classes are built, and any other name raises `UnknownPart`."""
    classes = {(layout.name, layout.version): cls for cls, layout in LAYOUTS.items()}

    def build(node: Any) -> Any:
        match node:
            case {"op": name} | {"type": name}:
                if (cls := classes.get((name, node.get("version")))) is None:
                    raise UnknownPart(
                        quoted(name) + (f" in version {node['version']:d}" if "op" in node else "")
                    )
                fields = {**LAYOUTS[cls].added, **node}
                return cls(**{attribute: build(fields[key]) for attribute, key in LAYOUTS[cls].keys.items()})
            case {"array": key}:
                return arrays[key]
            case {"pairs": pairs}:
                return {tuple(key) if isinstance(key, list) else key: build(item) for key, item in pairs}
            case list():
                return [build(item) for item in node]
        return node

    return build(tree)
