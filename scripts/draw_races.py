#!/usr/bin/env python3
"""Draw docs/images/races.svg, the README's chart, from the tables of docs/performance.md. It needs matplotlib."""

import re
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
SUITES = ["Recurrent layers", "Convolutional models", "Real models", "Single layers", "Attention", "Quantised models"]
BLUE, GREY = "#1f6fb2", "#555555"


def leads_of(page: str, heading: str) -> list[float]:
    """The last column of the first table under the heading, which has a lead for each number of threads."""
    table = re.search(rf"^## {heading}\n.*?^\|[-|]+\n(.*?)\n\n", page, re.MULTILINE | re.DOTALL)
    if table is None:
        raise SystemExit(f"performance.md has no table under the heading '{heading}'")
    return [float(lead) for row in table[1].splitlines() for lead in row.split("|")[-2].split("/")]


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    # A fixed salt, and text as text, keep the file small and the same from run to run.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gyre", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    for row, suite in enumerate(SUITES):
        leads = leads_of(page, suite)
        mean = statistics.geometric_mean(leads)
        axes.plot(leads, [row] * len(leads), "o", color=BLUE, alpha=0.35, markeredgewidth=0)
        axes.plot(mean, row, "|", color="black", markersize=16, markeredgewidth=2)
        axes.annotate(f"{mean:.2f}", (mean, row), (4, 6), textcoords="offset points", fontweight="bold")
    axes.axvline(1, color=GREY, linewidth=1, linestyle="--")
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "level", "2", "4", "8", "16"])
    axes.set_yticks(range(len(SUITES)), SUITES)
    axes.set_ylim(len(SUITES) - 0.5, -0.7)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title("Times as fast as the fastest of ONNX Runtime, OpenVINO and OpenCV", loc="left")
    axes.set_xlabel("A dot is a model on one or two threads, and a bar is the geometric mean", color=GREY)
    figure.savefig(DOCS / "images" / "races.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
