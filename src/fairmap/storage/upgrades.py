"""Convert the JSON tree of an older map file to the current format, one version at a time.

Version 1 stored the Python names of classes and fields, and omitted some constants that version 2 stores. This module
uses only literal names and numbers, and none of the stored classes, so later changes to those cannot affect it.
"""

from typing import Any

import numpy as np

from fairmap.storage.tree import Arrays

Node = dict[str, Any]

# The version-2 type name for each version-1 class name.
_TYPES = {
    "Anchors": "anchors",
    "CategoryColumn": "category_column",
    "DateColumn": "date_column",
    "DateStyle": "date_style",
    "Detail": "within_bin_sampler",
    "Dummies": "dummies",
    "Embedding": "embedding",
    "Formula": "formula",
    "Groups": "groups",
    "Join": "join",
    "Ladder": "discretiser",
    "Levels": "category_encoder",
    "Lookup": "lookup",
    "Margins": "marginals",
    "Mingling": "rare_value_mixer",
    "Network": "network",
    "Noise": "normal_mixture",
    "NumberColumn": "number_column",
    "NumberStyle": "number_style",
    "Ordering": "ordering",
    "PlainDecoder": "plain_decoder",
    "Quantiles": "quantiles",
    "Roles": "roles",
    "Schema": "schema",
    "SensitiveColumn": "sensitive_column",
    "Strata": "strata",
    "Trend": "trend",
    "TypedDecoder": "typed_decoder",
    "Variable": "variable",
    "Chain": "chain",
    "Conditional": "network_conditional",
}
# For each version-1 class, the fields that were renamed: old name -> version-2 key.
_KEYS = {
    "Chain": {"links": "conditionals"},
    "Detail": {"laws": "distributions"},
    "Formula": {"ladder": "discretiser"},
    "Ladder": {
        "knots": "support",
        "below": "rank_below",
        "above": "rank_above",
        "voids": "empty_gaps",
        "amounts": "amount_range",
    },
    "Mingling": {"hosts": "donors"},
    "Ordering": {"ladder": "discretiser"},
    "Schema": {"ties": "constraints"},
    "Trend": {"noise": "residuals"},
    "Variable": {"coder": "encoder", "detail": "within_bin", "mingling": "mixer"},
}
# For each version-1 class, the values that were constants in the code and are fields in version 2.
_CONSTANTS: dict[str, Node] = {
    "Chain": {"most_steps": 40},
    "Conditional": {"excluded_logit": -30.0},
    "DateColumn": {"nanosecond_step": 0, "nanoseconds": {"pairs": []}},
    "Embedding": {"category_distance": 2.0},
    "Ladder": {"tier_count": 3},
    "Mingling": {"reach": 12},
    "Noise": {"centres": {"array": "centres"}, "spreads": {"array": "spreads"}, "floor": 1e-6},
    "Ordering": {"reach": 0.05},
    "TypedDecoder": {"noise": 8, "stay_logit": 4.0},
}


def from_version_1(tree: Any, arrays: Arrays) -> Node:
    """Return the version-2 tree for a version-1 `tree`.

    `arrays` holds the file's arrays by name. It is modified in place: the arrays that version 1 omitted are added.
    """
    arrays |= {"centres": np.linspace(-4, 4, 641), "spreads": np.geomspace(0.03, 1.5, 9)}
    saved = _renamed(tree)
    settings = dict(saved["settings"]["pairs"])
    counts = np.array(saved["schema"]["groups"]["counts"])
    arrays["shares"] = counts / counts.sum()
    step, attributes = _step(saved["estimator"], saved["model"], settings, len(counts))
    partial = {"op": "partial_repair", "amount": settings["amount"], "kind": settings["partial"]}
    provenance = {
        "type": "provenance",
        "estimators": [saved["estimator"]],
        "settings": {"pairs": [*saved["settings"]["pairs"], ["keep_rank", False]]},
        "attributes": {
            "pairs": [["transport_cost_", saved["transport_cost"]], *map(list, attributes.items())]
        },
    }
    step |= {"standing": None, "selection": None}  # loading skips keys that a step does not have
    steps = [unversioned | {"version": 1} for unversioned in (step, partial)]
    return {
        "type": "map",
        "schema": saved["schema"],
        "steps": steps,
        "seed": saved["seed"],
        "keying": None,
        "provenance": provenance,
    }


def _renamed(node: Any) -> Any:
    """Return a copy of a version-1 node and its descendants, with version-2 names and the omitted constants."""
    match node:
        case {"record": name, "fields": fields}:
            keys = _KEYS.get(name, {})
            result = {keys.get(key, key): _renamed(value) for key, value in fields.items()}
            result |= _CONSTANTS.get(name, {})
            # Version 1 recorded only whether a variable had blanks. A share of 1 means "some, but unknown".
            if name == "Variable":
                result["blank_share"] = float(result["has_blanks"])
            # In version 1 the chain held the features of all variables, and each conditional listed only the indices of
            # its parents. In version 2 each conditional holds its parents' features.
            if name == "Chain":
                for conditional in result["conditionals"]:
                    conditional["parents"] = {
                        "pairs": [[j, result["bases"][j]] for j in conditional["parents"]]
                    }
            return result | ({"type": _TYPES[name]} if name in _TYPES else {})
        case {"dict": pairs}:
            return {"pairs": _renamed(pairs)}
        case list():
            return list(map(_renamed, node))
    return node


def _step(estimator: str, model: Any, settings: Node, groups: int) -> tuple[Node, Node]:
    """Return the version-2 step for a version-1 `model`, and the fitted attributes of its estimator.

    `estimator` is the name of the estimator's class, and `groups` is the number of groups. Version 1 read some of the
    `settings` whenever it applied a map. Version 2 stores those in the step.
    """
    onto_privileged = settings.get("target") == "privileged"
    match estimator:
        case "SequentialMap" if onto_privileged:
            return model | {"op": "walk_to_privileged", "redraw_shares": model["afresh"]}, {}
        case "SequentialMap":
            return model | {"op": "walk_to_barycenter", "weights": {"array": "shares"}}, {}
        case "BlindMap":
            return {"op": "blind_walk", "joins": model, "margin": settings["margin"] * groups / 2}, {}
        case "QuantileRepair":
            return model | {
                "op": "match_quantiles",
                "marginals": model["margins"],
                "onto_privileged": onto_privileged,
            }, {}
        case "BarycenterRepair":
            step = {
                "op": "average_matches",
                "onto_privileged": onto_privileged,
                "averages_atoms": settings["repair"] == "A",
                "redraws_values": onto_privileged and not settings["allow_copies"],
                "jitter": 0.0 if onto_privileged else 0.03,
            }
            return model | step, {"batches_": model["batches"]}
    # All the remaining estimators are adversarial methods.
    step = {
        "op": "generate",
        # AttGAN later overwrites this according to its `wanted` setting.
        "told_group": None if estimator == "GANSan" else 0,
        "spares_privileged": onto_privileged or settings.get("spare_privileged", False),
    }
    chosen = dict(model["history"][model["chosen"]]["pairs"])
    return model["generator"] | step, {"history_": model["history"], "chosen_step_": chosen["step"]}


def from_version_2(node: Any) -> Any:
    """Return a version-3 copy of the tree, with each obsolete node replaced by one that maps rows identically."""
    if isinstance(node, list):
        return [from_version_2(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: from_version_2(value) for key, value in node.items()}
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
