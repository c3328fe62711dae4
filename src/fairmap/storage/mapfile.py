"""The map file: safetensors for the arrays, a versioned JSON header for the rest. No pickle, no code."""

import json
from hashlib import sha256
from importlib import import_module
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fairmap import __version__, rules, transport
from fairmap.files.atomic import replacing
from fairmap.limits import MOST_HEADER_BYTES
from fairmap.messages import FairmapError, quoted
from fairmap.randomness import RowGenerator
from fairmap.storage import legacy, version1, version2
from fairmap.storage.tree import Arrays, UnknownPart, from_tree, to_tree
from fairmap.transport.fitted_map import FittedMap

FORMAT_VERSION = 3


def write_map(path: str | PathLike[str], saved: FittedMap) -> None:
    arrays: Arrays = {}
    body = to_tree(saved, arrays)
    header = {
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _digest(body, arrays),
        "map": body,
    }
    # One entry, because safetensors writes several in no fixed order.
    data = safetensors.numpy.save(arrays, metadata={"fairmap": json.dumps(header, allow_nan=False)})
    with replacing(Path(path), private=True) as draft:
        draft.write_bytes(data)


def looks_like_map(path: Path) -> bool:
    if path.suffix == ".fairmap" or not path.is_file():
        return path.suffix == ".fairmap"
    with path.open("rb") as file:
        return file.read(23)[8:] == b'{"__metadata__"'


def format_version(path: Path) -> int:
    """Of a file that `read_map` accepts."""
    with safe_open(path, framework="numpy") as opened:
        return int(json.loads(opened.metadata()["fairmap"])["version"])


def read_map(path: str | PathLike[str]) -> FittedMap:
    name = quoted(path, 200)
    with Path(path).open("rb") as file:
        size, start = int.from_bytes(file.read(8), "little"), file.read(1)
    if start != b"{":
        raise FairmapError(f"{name} is not a map file. `fairmap fit` and `fairmap run` write them.")
    if size > MOST_HEADER_BYTES:
        raise damaged(path, f"its header claims {size:,} bytes, and the limit is {MOST_HEADER_BYTES:,}")
    try:
        with safe_open(path, framework="numpy") as opened:
            text = (opened.metadata() or {}).get("fairmap")
            if text is None:
                raise FairmapError(f"{name} is a safetensors file, but not a map. `fairmap fit` writes maps.")
            header = json.loads(text)
            if header["version"] > FORMAT_VERSION:
                raise FairmapError(
                    f"{name} has format version {header['version']:d}, and this fairmap ({__version__}) reads "
                    f"up to version {FORMAT_VERSION}. Upgrade fairmap."
                )
            arrays = {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header["map"], arrays):
            raise damaged(path, "its checksum does not match")
        tree = version1.upgraded(header["map"], arrays) if header["version"] == 1 else header["map"]
        saved = _built(version2.upgraded(tree) if header["version"] <= 2 else tree, arrays)
    except UnknownPart as error:
        raise FairmapError(
            f"{name} holds {error}, which this fairmap ({__version__}) lacks. Upgrade fairmap, or if the step is "
            "your own, import the module that defines it."
        ) from None
    except FairmapError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, "it is cut short or altered") from error
    if not isinstance(saved, FittedMap):
        raise damaged(path, "it holds no map")
    try:
        # A trial row for each group finds arrays of the wrong shape now, and not halfway through a table.
        groups = np.arange(len(saved.schema.groups))
        saved.map_columns(
            np.zeros((len(groups), len(saved.schema.columns))), groups, RowGenerator.numbered(0, len(groups))
        )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
        raise damaged(path, "its parts do not fit together") from error
    return saved


def _built(tree: Any, arrays: Arrays) -> Any:
    """The objects that a tree describes. Importing a module registers the stored types that it defines."""
    _import_modules_of(rules, transport)
    try:
        return from_tree(tree, arrays)
    except UnknownPart:
        _import_modules_of(legacy)
        return from_tree(tree, arrays)


def _import_modules_of(*packages: ModuleType) -> None:
    for package in packages:
        for module in iter_modules(package.__path__):
            if not module.ispkg:
                import_module(f"{package.__name__}.{module.name}")


def damaged(path: str | PathLike[str], why: str) -> FairmapError:
    return FairmapError(
        f"The map file {quoted(path, 200)} is damaged: {why}. Copy it again, or fit a new map."
    )


def _digest(body: Any, arrays: Arrays) -> str:
    digest = sha256(json.dumps(body).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
