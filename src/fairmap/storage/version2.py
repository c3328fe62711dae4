"""Rewrite the tree of a version 2 map as version 3. Only names and numbers appear here, and no class."""

from typing import Any


def upgraded(node: Any) -> Any:
    """The same tree, with each retired part replaced by one that gives the same rows."""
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
