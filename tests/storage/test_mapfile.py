import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from support import fairmap, quick_map, read_text

from fairmap import FairmapError, SequentialMap, load
from fairmap.storage.mapfile import read_map, register_stored_classes, write_map
from fairmap.stored import LAYOUTS
from manual import map_parts

STORED = Path(__file__).parents[1] / "stored"
KEPT_MAPS = sorted(STORED.rglob("v*.fairmap"))


@pytest.fixture
def saved(loan_map, tmp_path):
    loan_map.save(tmp_path / "map")
    return tmp_path / "map"


@pytest.mark.parametrize("path", KEPT_MAPS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_file_gives_its_stored_output(path, tmp_path):
    fairmap("apply", path, path.with_name("rows.csv"), "-o", tmp_path / "out.csv")
    pd.testing.assert_frame_equal(read_text(tmp_path / "out.csv"), read_text(path.with_suffix(".csv")))


def test_every_stored_type_is_in_some_stored_file():
    """A new type needs a map under `tests/stored`, with its input and output rows, before it is released."""

    def types_in(value):
        if type(value) in LAYOUTS:
            yield type(value)
            value = [getattr(value, name) for name in LAYOUTS[type(value)].keys]
        if isinstance(value, dict | list):
            for part in value.values() if isinstance(value, dict) else value:
                yield from types_in(part)

    covered = set(types_in([read_map(path) for path in KEPT_MAPS]))
    assert {cls for cls in LAYOUTS if cls.__module__.startswith("fairmap")} == covered


def test_applying_imports_no_jax_and_no_plotting():
    assert len(KEPT_MAPS) == 37
    script = (
        "import pathlib, sys, pandas, fairmap, fairmap.workflows.apply\n"
        "for path in map(pathlib.Path, sys.argv[1:]):\n"
        "    fairmap.load(path).transform(pandas.read_csv(path.with_name('rows.csv')))\n"
        "assert not {'jax', 'matplotlib', 'ot', 'optuna'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *KEPT_MAPS], check=True)


def test_the_command_applies_every_map_without_scikit_learn(tmp_path):
    script = (
        "import pathlib, sys, fairmap.cli\n"
        "for path in map(pathlib.Path, sys.argv[2:]):\n"
        "    words = ['apply', path, path.with_name('rows.csv'), '-o', sys.argv[1], '--force']\n"
        "    assert not fairmap.cli.app(list(map(str, words)), standalone_mode=False)\n"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.csv", *KEPT_MAPS], check=True)


def test_cut_or_flipped_files_are_refused(saved):
    data, rng = saved.read_bytes(), np.random.default_rng(0)
    damaged = [data[:size] for size in (0, 4, 8, 9, 100, len(data) // 2, len(data) - 1)]
    for place in [*range(8), *rng.integers(200, 20_000, 60), *rng.integers(len(data) // 2, len(data), 20)]:
        damaged.append(data[:place] + bytes([data[place] ^ 0x11]) + data[place + 1 :])
    for content in [*damaged, b"\xff" * 8 + data[8:], b"a,b\n1,2\n"]:
        saved.write_bytes(content)
        with pytest.raises(FairmapError, match=r"damaged|not a map"):
            load(saved)


def test_a_foreign_or_newer_file_is_named_as_such(tmp_path):
    for metadata, message in (
        (None, "safetensors file, but not a map"),
        ({"fairmap": json.dumps({"version": 4})}, "Upgrade"),
    ):
        safetensors.numpy.save_file({"weight": np.zeros(2)}, tmp_path / "map", metadata)
        with pytest.raises(FairmapError, match=message):
            load(tmp_path / "map")


def test_arrays_of_the_wrong_shape_are_found_on_loading(saved):
    whole = read_map(saved)
    chain = whole.steps[0].chain
    narrowed = [
        replace(c, parents={j: basis[:, 1:] for j, basis in c.parents.items()}) for c in chain.conditionals
    ]
    write_map(
        saved, replace(whole, steps=[replace(whole.steps[0], chain=replace(chain, conditionals=narrowed))])
    )
    with pytest.raises(FairmapError, match="do not fit together"):
        load(saved)


@pytest.mark.parametrize("method", ["sequential", "blind", "dirm"])
def test_rare_text_is_not_stored(method, loans, tmp_path):
    table = loans[:600].assign(name=[f"Person {k}" for k in range(600)])
    table.loc[:2, "job"] = "lighthouse keeper"
    table.loc[:1, "sex"], table.loc[2:3, "sex"] = "agender", "bigender"
    quick_map(method, sensitive="sex").fit(table).save(tmp_path / "map")
    for text in (b"Person", b"lighthouse", b"agender"):
        assert text not in (tmp_path / "map").read_bytes()


def test_two_processes_write_the_same_bytes(loans, in_folder):
    loans[:800].to_csv("loans.csv", index=False)
    for name in "ab":
        script = (
            "import pandas, fairmap; table = pandas.read_csv('loans.csv')\n"
            "fitted = fairmap.SequentialMap(sensitive='sex', random_state=7).fit(table)\n"
            f"fitted.save('{name}.fairmap'); fitted.transform(table).to_csv('{name}.csv')"
        )
        subprocess.run([sys.executable, "-c", script], check=True)
    for ending in (".fairmap", ".csv"):
        assert Path("a" + ending).read_bytes() == Path("b" + ending).read_bytes()
    assert isinstance(load("a.fairmap"), SequentialMap)


def test_no_constant_of_the_package_changes_a_stored_maps_rows(monkeypatch):
    def outputs():
        return [load(path).transform(pd.read_csv(path.with_name("rows.csv"))) for path in KEPT_MAPS]

    expected = outputs()
    for name, module in list(sys.modules.items()):
        if name.startswith(
            ("fairmap.rules", "fairmap.encoding", "fairmap.models", "fairmap.transport", "fairmap.methods")
        ):
            for key, value in list(vars(module).items()):
                if key.isupper() and isinstance(value, int | float | np.ndarray):
                    monkeypatch.setattr(module, key, value * 2)
    for found, rows in zip(outputs(), expected, strict=True):
        pd.testing.assert_frame_equal(found, rows)


@pytest.mark.parametrize("path", KEPT_MAPS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_map_is_whole_when_it_is_saved_again(path, tmp_path):
    (old := load(path)).save(tmp_path / "map")
    new, rows = load(tmp_path / "map"), pd.read_csv(path.with_name("rows.csv"))
    assert (new.get_params(), new.facts(), new.seed_) == (old.get_params(), old.facts(), old.seed_)
    pd.testing.assert_frame_equal(new.transform(rows), old.transform(rows))


def test_the_manual_lists_every_part_with_its_keys():
    """A renamed field fails here too. It must keep its key, through the `keys` of `stored`."""
    assert map_parts.PAGE.read_text("utf-8") == map_parts.page(), (
        "Run `python -m manual.map_parts`, and check in its diff that no key has changed its name."
    )


def test_the_format_names_only_real_parts():
    register_stored_classes()
    text = map_parts.PAGE.with_name("map-format.md").read_text("utf-8")
    assert set(re.findall(r"\*\*([a-z_]+)\*\*", text)) - {"bold"} <= {
        layout.name for layout in LAYOUTS.values()
    }
