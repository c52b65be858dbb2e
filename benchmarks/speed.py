"""Run the speed benchmarks, and write their table in docs/figures.md.

    python benchmarks/speed.py                 # every group, in 10 to 30 minutes
    python benchmarks/speed.py sweeps queries  # only these; the others keep their last results

It needs Linux, the `benchmarks` extra, BAYESREC_DATA and an otherwise idle machine.
"""

import json
import multiprocessing
import os
import re
import sys
from importlib import import_module
from pathlib import Path

from measure import WORK

GROUPS = ["sweeps", "nuts", "fits", "queries", "serving", "naive_bayes", "text", "scale"]
PAGE = Path(__file__).parents[1] / "docs" / "figures.md"
MARKER = "<!-- speed -->"


def run_group(name: str) -> None:
    """Run one group, and keep its rows."""
    rows = []
    for row in import_module(name).run():
        rows.append(row)
        print(line(row), flush=True)
    (WORK / f"{name}.json").write_text(json.dumps(rows))


def duration(seconds: float | None) -> str:
    """Spell a time to three digits."""
    if seconds is None:
        return ""
    return (
        f"{1000 * seconds:.3g} ms"
        if seconds < 0.9995
        else f"{seconds:.3g} s"
        if seconds < 999
        else f"{seconds:.0f} s"
    )


def line(row: dict) -> str:
    """Spell one row of the table."""
    ratio = f"**{row['peer_s'] / row['ours_s']:.1f}x**" if row["peer_s"] else ""
    peak = f"{row['peak_mb']:,.0f}" if row["peak_mb"] else ""
    cells = [
        row["work"],
        duration(row["ours_s"]),
        row["peer"],
        duration(row["peer_s"]),
        ratio,
        peak,
        row["note"],
    ]
    return f"| {' | '.join(cells)} |"


def hardware() -> str:
    """Describe this machine."""
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.findall(r"model name\s*: (.*)", cpu)[0]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    vectors = "with" if "avx512f" in cpu else "without"
    return f"Hardware: {os.cpu_count()} cores, {model}, {vectors} AVX-512, {memory:.0f} GiB."


def main() -> None:
    """Run each chosen group in a process of its own, then rewrite the table from every result there is."""
    if not set(sys.argv[1:]) <= set(GROUPS):
        sys.exit(f"{__doc__}\nThe groups are {', '.join(GROUPS)}.")
    WORK.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or GROUPS:
        process = multiprocessing.get_context("spawn").Process(target=run_group, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"The group {name} failed.")
    kept = [WORK / f"{name}.json" for name in GROUPS]
    lines = [line(row) for path in kept if path.exists() for row in json.loads(path.read_text())]
    header = [
        "| Work | bayesrec | Peer | Its time | Ratio | Peak MB | Notes |",
        "|---|--:|---|--:|--:|--:|---|",
    ]
    before, _, after = PAGE.read_text("utf-8").split(MARKER)
    PAGE.write_text(
        "\n".join([before + MARKER, "", hardware(), "", *header, *lines, "", MARKER + after]), "utf-8"
    )


if __name__ == "__main__":
    main()
