"""Run the recipes in models/, and write the accuracy table in docs/figures.md.

    python benchmarks/accuracy.py                 # every recipe
    python benchmarks/accuracy.py u1-default      # only these; the others keep their last results
    python benchmarks/accuracy.py --table-only

Each study stays in its own folder under --out, so `bayesrec run RECIPE --out FOLDER --check` can repeat it.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MARKER = "<!-- accuracy -->"

# A study goes in the first table whose first metric it has.
TABLES = [
    {
        "rmse": "RMSE",
        "log_loss": "Log loss",
        "coverage_50": "50% coverage",
        "coverage_90": "90% coverage",
        "ndcg": "nDCG",
    },
    {"accuracy": "Accuracy", "log_loss": "Log loss", "ece": "ECE"},
    {"hit_rate": "Hit rate", "ndcg": "nDCG", "recall": "Recall", "promised_hits": "Promised"},
    {"precision": "Precision"},
]


def markdown(studies: list[Path]) -> str:
    """Return a table for each kind of study."""
    rows: list[list[str]] = [[] for _ in TABLES]
    for folder in studies:
        metrics, recipe = (
            json.loads((folder / name).read_bytes()) for name in ("metrics.json", "recipe.json")
        )
        kind = next(at for at, table in enumerate(TABLES) if next(iter(table)) in metrics)
        first, *others = (metrics.get(name, {}) for name in TABLES[kind])
        cells = [f"[{folder.name}](../models/{folder.name}.toml)", recipe["description"], f"{first['n']:,}"]
        cells.append(f"{first['value']:.4f} ± {first['se']:.4f}")
        cells += [f"{metric['value']:.3f}" if "value" in metric else "" for metric in others]
        rows[kind].append(_row(cells))
    return "\n\n".join(
        "\n".join(
            [
                _row(["Recipe", "Study", "Tested", *table.values()]),
                "|---|---|" + "--:|" * (len(table) + 1),
                *lines,
            ]
        )
        for table, lines in zip(TABLES, rows, strict=True)
        if lines
    )


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Run the chosen recipes, then rewrite the table from every result there is."""
    recipes = {
        path.stem: path for path in sorted((ROOT / "models").glob("*.toml"), key=lambda path: path.stem)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="RECIPE", help="names in models/, without .toml")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "studies")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "figures.md")
    parser.add_argument("--table-only", action="store_true", help="run nothing")
    options = parser.parse_args()
    if unknown := set(options.names) - set(recipes):
        parser.error(f"there is no recipe {', '.join(sorted(unknown))} in models/")
    if not options.page.is_file() or options.page.read_text("utf-8").count(MARKER) != 2:
        parser.error(f"{options.page} must exist, with {MARKER} above and below the table")

    failed = []
    for name in [] if options.table_only else options.names or recipes:
        print(f"\n{name}", flush=True)
        command = [sys.executable, "-m", "bayesrec", "run", str(recipes[name]), f"--out={options.out / name}"]
        if subprocess.run(command).returncode:
            failed.append(name)

    done = [
        name for name in recipes if name not in failed and (options.out / name / "metrics.json").is_file()
    ]
    before, _, after = options.page.read_text("utf-8").split(MARKER)
    table = markdown([options.out / name for name in done])
    options.page.write_text(f"{before}{MARKER}\n\n{table}\n\n{MARKER}{after}", "utf-8")
    print(f"\nWrote {len(done)} of {len(recipes)} studies to {options.page}.")
    if failed:
        sys.exit(f"These failed, and are left out: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
