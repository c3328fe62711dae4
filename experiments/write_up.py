"""Write the experiments' tables and pictures as one Markdown page."""

from pathlib import Path

import pandas as pd

from experiments.pictures import rows
from experiments.pictures.fronts import front_pictures
from experiments.pictures.repairs import partial_repairs
from experiments.pictures.use_cases import use_case_pictures
from experiments.setting import Budget, Task
from experiments.tables import result_tables


def write_up(tasks: dict[str, Task], results: dict[str, pd.DataFrame], budget: Budget, folder: Path) -> Path:
    """Write each picture to `folder`, and a page with the tables and the pictures. Returns the page's path."""
    pictures = front_pictures(results["trials"]) | use_case_pictures(results["use_cases"])
    if not results["damage"].empty:  # Lipton has no categorical column
        pictures["categorical_damage"] = rows.categorical_damage(results["damage"])
    pictures |= {
        "two_dimensional_views": rows.two_dimensional_views(results["views"]),
        "watermark": rows.watermark(results["watermark"]),
        "repairs": partial_repairs(results["repairs"]),
    }
    parts = [f"# Results\n\n{budget}"]
    parts += [f"## {title}\n\n{_markdown(table)}" for title, table in result_tables(tasks, results).items()]
    for name, figure in pictures.items():
        figure.savefig(folder / f"{name}.png", dpi=80)
        parts.append(f"## {name}.png\n\n![{name.replace('_', ' ')}]({name}.png)")
    page = folder / "results.md"
    page.write_text("\n\n".join(parts) + "\n", "utf-8")
    return page


def _markdown(table: pd.DataFrame) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):  # a trial's settings
            return ", ".join(f"{name}={text(setting)}" for name, setting in value.items())
        return "" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [list(table), ["---"] * table.shape[1], *table.astype(object).to_numpy()]
    return "\n".join("| " + " | ".join(map(text, line)) + " |" for line in lines)
