"""The map file: safetensors for the arrays, a versioned JSON header for the rest. No pickle, no code."""

import json
from dataclasses import fields, is_dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fairmap import __version__
from fairmap.encoding.schema import Schema
from fairmap.files.atomic import replacing
from fairmap.limits import MOST_HEADER_BYTES
from fairmap.messages import FairmapError, quoted
from fairmap.stored import RECORDS, stored

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray[Any, Any]]


@stored
class SavedMap:
    estimator: str
    settings: dict[str, Any]
    seed: str  # as text, since many JSON readers round large integers
    schema: Schema
    model: Any
    transport_cost: float


def write_map(path: str | PathLike[str], saved: SavedMap) -> None:
    arrays: Arrays = {}
    body = _encode(saved, arrays)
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


def read_map(path: str | PathLike[str]) -> SavedMap:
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
        saved = _decode(header["map"], arrays)
    except FairmapError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, "it is cut short or altered") from error
    if not isinstance(saved, SavedMap):
        raise damaged(path, "it holds no map")
    return saved


def damaged(path: str | PathLike[str], why: str) -> FairmapError:
    return FairmapError(
        f"The map file {quoted(path, 200)} is damaged: {why}. Copy it again, or fit a new map."
    )


def _digest(body: Any, arrays: Arrays) -> str:
    digest = sha256(json.dumps(body).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _encode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = np.array(value, order="C")
        return {"array": key}
    if is_dataclass(value) and RECORDS.get(type(value).__name__) is type(value):
        own = {field.name: _encode(getattr(value, field.name), arrays) for field in fields(value)}
        return {"record": type(value).__name__, "fields": own}
    if isinstance(value, dict):
        return {"dict": [[_encode(key, arrays), _encode(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(node: Any, arrays: Arrays) -> Any:
    match node:
        case {"array": key}:
            return arrays[key]
        case {"record": name, "fields": own}:
            return RECORDS[name](**{field: _decode(item, arrays) for field, item in own.items()})
        case {"dict": pairs}:
            return {
                tuple(key) if isinstance(key, list) else key: _decode(item, arrays) for key, item in pairs
            }
        case list():
            return [_decode(item, arrays) for item in node]
    return node
