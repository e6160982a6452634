"""Print the TDA-L paper's three tables, in Markdown, from the results.csv of `acclimate evaluate`.

python benchmarks/tda_l_tables.py results/results.csv
"""

import csv
import sys
from collections import defaultdict
from statistics import mean


def print_table(title, rows, cell):
    datasets, methods = (list(dict.fromkeys(row[key] for row in rows)) for key in ("dataset", "method"))
    groups = defaultdict(list)
    for row in rows:
        groups[row["dataset"], row["method"]].append(cell(row))
    print(f"\n| {title} | {' | '.join(methods)} |\n|---{'|--:' * len(methods)}|")
    for dataset in datasets:
        cells = [f"{mean(groups[dataset, m]):.1f}" if (dataset, m) in groups else "-" for m in methods]
        print(f"| {dataset} | {' | '.join(cells)} |")
    first = [method for method in methods if (datasets[0], method) in groups]
    complete = [dataset for dataset in datasets if all((dataset, method) in groups for method in first)]
    for name, chosen in {f"Mean of {len(part)} sets": part for part in (complete, datasets) if part}.items():
        columns = [[groups.get((dataset, method)) for dataset in chosen] for method in methods]
        print(f"| {name} | {' | '.join(f'{mean(map(mean, c)):.1f}' if all(c) else '-' for c in columns)} |")


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8", newline="") as file:
        results = list(csv.DictReader(file))
    print_table("Accuracy (%)", results, lambda row: 100 * float(row["accuracy"]))
    for column in ("latency_median_ms", "images_per_second", "peak_memory_mb", "gpu_memory_mb", "gpu_utilisation"):
        if all(row[column] for row in results):
            print_table(column, results, lambda row, column=column: float(row[column]))
    print_table(
        "State (KiB)", [row for row in results if row["state_bytes"]], lambda row: int(row["state_bytes"]) / 1024
    )
