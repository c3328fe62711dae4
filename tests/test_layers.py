"""Imports point one way."""

import ast
from pathlib import Path

import fairmap

LAYERS = [
    "cli",
    "workflows",
    "report",
    "tuning",
    "methods",
    "auditing models storage",
    "transport",
    "rules",
    "encoding",
    "table",
    "files datasets",
]


def test_no_layer_imports_one_above_or_beside_it():
    depth = {name: k for k, layer in enumerate(LAYERS) for name in layer.split()}
    root, wrong = Path(fairmap.__file__).parent, []
    for path in root.glob("*/**/*.py"):
        own = path.relative_to(root).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "fairmap":
                other = node.module.partition(".")[2].partition(".")[0]
                other = other or ("root" if node.names[0].name == "__version__" else "workflows")
                if other != own and depth.get(other, len(LAYERS)) <= depth[own]:
                    wrong.append(f"{path.name} imports {node.module}")
    assert not wrong
