"""MkDocs hooks that add the pages from outside docs/: the README and its neighbours, the examples and the reference."""

import ast
import inspect
import json
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import fairmap
from fairmap import datasets
from fairmap.report.result import Report
from fairmap.workflows.run import Outcome

ROOT = Path(__file__).parents[1]
# A path in the repository -> its page in the site.
_PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "licence.md",
    "CITATION.cff": "licence.md#citing",
    "examples": "examples.md",
}
_PUBLIC = {name: getattr(fairmap, name) for name in fairmap.__all__} | {"Outcome": Outcome, "Report": Report}
_REFERENCE = [*sorted(_PUBLIC, key=lambda name: (name[0].isupper(), name.lower())), "datasets"]
_SCIKIT_LEARN_METHODS = {"fit_transform", "predict_proba", "decision_function"}
# In a table, a name is never split, and a column of numbers may be narrow.
_STYLE = """\
.md-typeset table code { word-break: normal; }
.md-typeset table:not([class]) :is(th, td) { min-width: 0; padding: 0.6em 0.8em; }
"""
_SEARCH_SCRIPT = "assets/javascripts/local-search.js"


def on_config(config: MkDocsConfig) -> None:
    """List the reference's pages in the navigation, and replace the one script that the theme would download."""
    section = next(entry["Reference"] for entry in config.nav if "Reference" in entry)
    entry = next(entry for entry in section if "Classes and functions" in entry)
    entry["Classes and functions"] = [{name: f"reference/{name}.md"} for name in _REFERENCE]
    config.extra["polyfills"] = [_SEARCH_SCRIPT]


def on_files(files: Files, config: MkDocsConfig) -> None:
    contents = {page: _read(name) for name, page in _PAGES.items() if name.endswith(".md")}
    contents["licence.md"] = (
        f"# Licence\n\n```text\n{_read('LICENSE')}```\n\n## Citing\n\n```yaml\n{_read('CITATION.cff')}```\n"
    )
    contents["examples.md"] = _examples()
    contents |= {f"reference/{name}.md": _reference(name) for name in _REFERENCE}
    contents[_SEARCH_SCRIPT] = _search_script(files)
    contents["site.css"] = _STYLE
    for path, content in contents.items():
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Turn the links that are written for the repository into links between the site's pages."""
    return re.sub(r"\]\((?:docs/|\.\./)?([^)#]+)", lambda link: "](" + _PAGES.get(link[1], link[1]), markdown)


def _read(name: str) -> str:
    return (ROOT / name).read_text("utf-8")


def _examples() -> str:
    blocks = ["# Examples", "Each of these scripts is in the folder `examples`."]
    for path in sorted((ROOT / "examples").glob("*.py")):
        source = path.read_text("utf-8")
        module = ast.parse(source)
        code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
        blocks += [f"## {path.name}", ast.get_docstring(module), f"```python\n{code}\n```"]
    return "\n\n".join(blocks)


def _reference(name: str) -> str:
    """Return the mkdocstrings directives for one public name. A class shows its documented methods and properties."""
    if name == "datasets":
        return "\n\n".join(["# datasets", *(f"::: fairmap.datasets.{item}" for item in datasets.__all__)])
    public = _PUBLIC[name]
    options = {"heading_level": 1, "show_root_full_path": False}
    if inspect.isclass(public):
        options["members"] = [member for member in dir(public) if _is_for_users(public, member)] or False
    return f"::: {public.__module__}.{name}\n    options: {json.dumps(options)}\n"


def _is_for_users(cls: type, name: str) -> bool:
    """Whether the reference shows a member. Estimators have some that only fairmap's own modules should call."""
    member = inspect.getattr_static(cls, name)
    if name.startswith("_") or not (callable(member) or isinstance(member, property)):
        return False
    is_in_guide = re.search(rf"[`.]{name}[`(]", _read("docs/api.md"))
    return cls is Report or name in _SCIKIT_LEARN_METHODS or bool(is_in_guide)


def _search_script(files: Files) -> str:
    """Return a script that lets the search work in pages that are opened as files, without a server.

    Browsers refuse to start a worker from a file, but will start one from text in memory.
    """
    worker = next(file for file in files if re.search(r"workers/search\.\w+\.min\.js$", file.src_uri))
    return f"""\
if (location.protocol === "file:") {{
  const address = URL.createObjectURL(new Blob([{json.dumps(worker.content_string)}]));
  window.Worker = class extends Worker {{ constructor() {{ super(address); }} }};
}}
"""
