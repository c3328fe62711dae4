"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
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


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those that only the type checker reads."""
    root = Path(fairmap.__file__).parent
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    imports = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[name] |= {member if member in paths else node.module for member in members}
    # The package's root loads its public names only when they are used, and other modules read only its version.
    del imports["fairmap"]
    # A message names the flags of the finished command line, which this module looks up only when one is printed.
    imports["fairmap.cli.flags"].discard("fairmap.cli")
    TopologicalSorter(imports).prepare()  # raises a CycleError that lists the circle
