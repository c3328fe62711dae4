"""Convert the JSON tree of a version-2 map file to version 3.

This module uses only literal names, and none of the stored classes, so later changes to those cannot affect it.
"""

from typing import Any


def upgraded(node: Any) -> Any:
    """Return a copy of the tree in which each obsolete node is replaced by one that maps rows identically."""
    if isinstance(node, list):
        return [upgraded(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: upgraded(value) for key, value in node.items()}
    match node:
        case {"type": "schema"}:
            rules = node["constraints"] + node.get("known_pairs", [])
            return node | {"rules": {"type": "rule_list", "rules": rules}}
        case {"op": "walk_to_privileged", "selection": dict(selection)}:
            return node | {"op": "choose_among_walks", "selection": None, "choice": selection}
        case {"type": "lookup"}:
            function = node | {"type": "lookup_table", "sources": [node["source"]]}
            return {"type": "tabulated", "target": node["target"], "function": function}
        case {"type": "calendar_lookup"}:
            function = node | {"type": "field_lookup", "sources": [node["source"]]}
            return {"type": "checked_lookup", "target": node["target"], "function": function}
        case {"type": "calendar_match", "lookup": lookup}:
            return node | {"type": "fixed_field", "fixed": lookup["target"], "function": lookup["function"]}
    return node
