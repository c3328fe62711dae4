"""Rewrite a version-1 map's tree as version 2. Only names and numbers appear here, and no class.

Version 1 stored Python's own class and field names, and left out the constants that are filled in below.
"""

from typing import Any

import numpy as np

from fairmap.storage.tree import Arrays

Node = dict[str, Any]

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


def upgraded(tree: Any, arrays: Arrays) -> Node:
    """Adds the arrays that version 1 left out to `arrays`."""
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
    step |= {"standing": None, "selection": None}  # a step ignores the keys that it does not have
    steps = [each | {"version": 1} for each in (step, partial)]
    return {
        "type": "map",
        "schema": saved["schema"],
        "steps": steps,
        "seed": saved["seed"],
        "keying": None,
        "provenance": provenance,
    }


def _renamed(node: Any) -> Any:
    match node:
        case {"record": name, "fields": fields}:
            keys = _KEYS.get(name, {})
            result = {keys.get(key, key): _renamed(value) for key, value in fields.items()} | _CONSTANTS.get(
                name, {}
            )
            if name == "Variable":  # 1 stands for an unknown share
                result["blank_share"] = float(result["has_blanks"])
            # A chain held every variable's features, and a conditional only its parents' numbers.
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
    """Version 1 read some settings when it applied a map. Also gives the estimator's attributes."""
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
    step = {
        "op": "generate",
        "told_group": None if estimator == "GANSan" else 0,  # AttGAN sets it from its setting `wanted`
        "spares_privileged": onto_privileged or settings.get("spare_privileged", False),
    }
    chosen = dict(model["history"][model["chosen"]]["pairs"])
    return model["generator"] | step, {"history_": model["history"], "chosen_step_": chosen["step"]}
