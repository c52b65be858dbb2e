"""The look that all plots share."""

from typing import TYPE_CHECKING

from bayesrec.report.plots.lettering import lettered

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXPECTED, NEXT_RATING, GUIDE = "#1f62a8", "#e08a2e", "#8a9099"


def canvas(ax: "Axes | None", size: tuple[float, float] = (5.2, 4.8)) -> "Axes":
    """Return `ax`, or the axes of a new pyplot figure of `size` inches, without the top and right frame."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def list_size(rows: int) -> tuple[float, float]:
    """Return the size of a figure that has a line for each of `rows`."""
    return 8.0, min(1.7 + 0.32 * rows, 60.0)


def label_rows(ax: "Axes", names: list[str], title: str) -> None:
    """Name rows 0, 1, ... from the top down and give the plot its title, all as plain text."""
    shortened = [name if len(name) <= 42 else f"{name[:41]}…" for name in names]
    (title, *labels), options = lettered([title, *shortened])
    ax.set_yticks(range(len(labels)), labels, **options)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set_title(title, **options)


def label(ax: "Axes", title: str, x: str, y: str) -> None:
    """Set a title, which may hold users' text, and the axes' labels."""
    (title,), options = lettered([title])
    ax.set_title(title, **options)
    ax.set(xlabel=x, ylabel=y)


def legend_below(ax: "Axes") -> None:
    """Put the legend under the x label, where it hides nothing."""
    from matplotlib.transforms import offset_copy

    drop = 3.2 * float(ax.xaxis.label.get_fontsize())
    below = offset_copy(ax.transAxes, ax.figure, y=-drop, units="points")  # type: ignore[arg-type]
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, frameon=False, fontsize="small"
    )
