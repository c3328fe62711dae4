"""Read and write map files.

A map file is a safetensors file. The arrays are its tensors, and everything else is versioned JSON in its header. It
holds no pickled objects, so loading it never runs code from the file.
"""

import json
from hashlib import sha256
from importlib import import_module
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fairmap import __version__, rules, transport
from fairmap.files.atomic import replacing
from fairmap.limits import MOST_HEADER_BYTES
from fairmap.messages import FairmapError, quoted
from fairmap.randomness import RowGenerator
from fairmap.storage import legacy
from fairmap.storage.tree import Arrays, UnknownPart, from_tree, to_tree
from fairmap.storage.upgrades import from_version_1, from_version_2
from fairmap.transport.fitted_map import FittedMap

FORMAT_VERSION = 3


def write_map(path: str | PathLike[str], saved: FittedMap) -> None:
    """Write a map atomically, to a file that only its owner can read."""
    arrays: Arrays = {}
    body = to_tree(saved, arrays)
    header = {
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _digest(body, arrays),
        "map": body,
    }
    # The metadata is a single entry. safetensors writes several in no fixed order, so the bytes would vary by run.
    data = safetensors.numpy.save(arrays, metadata={"fairmap": json.dumps(header, allow_nan=False)})
    with replacing(Path(path), private=True) as temporary:
        temporary.write_bytes(data)


def format_version(path: Path) -> int:
    """Return the format version of a file. The file must be one that `read_map` accepts."""
    with safe_open(path, framework="numpy") as opened:
        return int(json.loads(opened.metadata()["fairmap"])["version"])


def read_map(path: str | PathLike[str]) -> FittedMap:
    """Read a map file of this format version or an earlier one.

    Raises `FairmapError` if the file is not a map, is damaged, or needs a newer fairmap.
    """
    name = quoted(path, 200)
    with Path(path).open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        first_byte = file.read(1)
    if first_byte != b"{":
        raise FairmapError(
            f"{name} is not a map file. Give a file that `fairmap fit` or `fairmap run` wrote."
        )
    if size > MOST_HEADER_BYTES:
        raise damaged(path, f"its header claims {size:,} bytes, but the limit is {MOST_HEADER_BYTES:,}")
    register_stored_classes()
    try:
        with safe_open(path, framework="numpy") as opened:
            text = (opened.metadata() or {}).get("fairmap")
            if text is None:
                raise FairmapError(
                    f"{name} is a safetensors file, but not a map. Give a file that `fairmap fit` wrote."
                )
            header = json.loads(text)
            if header["version"] > FORMAT_VERSION:
                raise FairmapError(
                    f"{name} has format version {header['version']:d}, but this fairmap ({__version__}) reads "
                    f"only up to version {FORMAT_VERSION}. Upgrade fairmap."
                )
            arrays = {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header["map"], arrays):
            raise damaged(path, "its checksum does not match")
        tree = from_version_1(header["map"], arrays) if header["version"] == 1 else header["map"]
        saved = from_tree(from_version_2(tree) if header["version"] <= 2 else tree, arrays)
    except UnknownPart as error:
        raise FairmapError(
            f"{name} holds {error}, which this fairmap ({__version__}) does not know. Upgrade fairmap. If it is a step "
            "that you wrote, import the module that defines it before you load the map."
        ) from None
    except FairmapError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, "it has been cut short or altered") from error
    if not isinstance(saved, FittedMap):
        raise damaged(path, "it holds no map")
    try:
        # Map one trial row for each group, so that arrays of the wrong shape fail now, not halfway through a table.
        groups = np.arange(len(saved.schema.groups))
        saved.map_rows(
            np.zeros((len(groups), len(saved.schema.columns))), groups, RowGenerator.numbered(0, len(groups))
        )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
        raise damaged(path, "its parts do not fit together") from error
    return saved


def register_stored_classes() -> None:
    """Import the modules that define stored classes, which registers them. Subpackages only fit, and are left out."""
    for package in (rules, transport, legacy):
        for module in iter_modules(package.__path__):
            if not module.ispkg:
                import_module(f"{package.__name__}.{module.name}")


def damaged(path: str | PathLike[str], why: str) -> FairmapError:
    """Return the error for a damaged map file. `why` is a clause such as "its checksum does not match"."""
    return FairmapError(
        f"The map file {quoted(path, 200)} is damaged: {why}. Copy it again, or fit a new map."
    )


def _digest(body: Any, arrays: Arrays) -> str:
    """Return the SHA-256 checksum of a tree and its arrays."""
    digest = sha256(json.dumps(body).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
