"""Draw the README's chart from the tables of iteration times in docs/performance.md.

python -m benchmarks.chart docs/speed.svg
"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"scikit-learn": "#c4c9cf", "oneDAL": "#7d8791", "fastgmm": "#1565c0"}


def read_times(page):
    """Return each shape's float64 milliseconds by library, for the shapes that all three run."""
    table = page.partition("| shape | scikit-learn | oneDAL | fastgmm |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (.+?) \| ([\d,.]+) \| ([\d,.]+) \| ([\d,.]+) \|", table, re.M)
    return {shape: [float(cell.replace(",", "")) for cell in cells] for shape, *cells in rows}


def draw(times):
    """Return a figure of each library's speed, relative to the faster peer."""
    figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
    for place, (name, colour) in enumerate(COLOURS.items()):
        speeds = [min(row[:2]) / row[place] for row in times.values()]
        heights = [shape + 0.27 * (place - 1) for shape in range(len(times))]
        bars = ax.barh(heights, speeds, 0.25, color=colour, label=name)
    ax.bar_label(bars, fmt="%.1fx", padding=3, fontweight="bold")
    ax.set_yticks(range(len(times)), list(times))
    ax.set_title(
        "Speed of one EM iteration, relative to the fastest peer (float64, two cores)", size=10
    )
    ax.invert_yaxis()
    ax.margins(x=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", frameon=False)
    return figure


if __name__ == "__main__":
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastgmm"}):
        figure = draw(read_times((DOCS / "performance.md").read_text("utf-8")))
        figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
