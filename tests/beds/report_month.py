#!/usr/bin/env python3
"""A month of a cluster, backfilled into a real Prometheus: `corescope report` gives the known total.

usage: report_month.py [NODES [SCRAPE_SECONDS]]

Every tenth node loses its totals once, another changes its `instance`, another is scraped by two replicas, and another
is out of reach for a day. Each has a tenant that lives for a part of the month.
"""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator

import bed

START, DAY = 1_740_787_200, 86_400  # 2025-03-01T00:00:00Z
END = START + 31 * DAY
NODES, STEP = (int(word) for word in [*sys.argv[1:], *["20", "600"][len(sys.argv) - 1 :]])
BRIEF = (START + 3 * DAY + 7 * STEP, START + 11 * DAY + 5 * STEP)
INCIDENT = START + 14 * DAY + 11 * STEP


def watts(node: int) -> dict[tuple[str, str, str], int]:
    return {
        ("idle", "idle", "package"): 40 + node,
        ("idle", "idle", "dram"): 5,
        ("kubernetes", f"team-{node % 7}", "package"): 100 + 3 * node,
        ("slurm", "brief", "package"): 60,
    }


def lines(node: int) -> Iterator[str]:
    for (kind, tenant, domain), power in watts(node).items():
        born, last = BRIEF if tenant == "brief" else (START - (90 + node) * DAY, END + STEP)
        for replica in "ab" if node % 10 == 3 else "a":
            for now in range(max(born + STEP, START - 2 * STEP), last + 1, STEP):
                if node % 10 == 4 and INCIDENT < now < INCIDENT + DAY:
                    continue
                zero = INCIDENT if node % 10 == 1 and now > INCIDENT else born
                port = 2 if node % 10 == 2 and now > INCIDENT else 1
                labels = (
                    f'instance="n{node}:{port}",replica="{replica}",kind="{kind}",tenant="{tenant}",domain="{domain}"'
                )
                yield f"corescope_tenant_energy_joules_total{{{labels}}} {power * (now - zero)} {now}\n"


def check(server: str, url: str, *flags: str) -> None:
    """Requires the known bill from a server that holds the month."""
    truth: Counter[str] = Counter()
    for node in range(NODES):
        for (_, tenant, _), power in watts(node).items():
            truth[tenant] += power * (BRIEF[1] - BRIEF[0] if tenant == "brief" else END - START)

    command = [str(bed.binary()), "report", "--prometheus", url, "--json", *flags]
    began = time.monotonic()
    month = json.loads(bed.run(*command, "--month", "2025-03"))
    seconds = time.monotonic() - began
    cut = str(INCIDENT + DAY // 2 + 1)
    halves = [json.loads(bed.run(*command, "--from", a, "--to", b)) for a, b in ((str(START), cut), (cut, str(END)))]

    kwh = truth.total() / 3.6e6
    error = bed.near("the total", month["total"]["kwh"], kwh, 1e-9)
    bed.near("the sum of two halves", sum(half["total"]["kwh"] for half in halves), kwh, 1e-9)
    for row in month["rows"]:
        bed.near(row["tenant"], row["kwh"], truth[row["tenant"]] / 3.6e6, 1e-9)
    missing = {node["node"]: node["missing_seconds"] for node in month["coverage"]["nodes"]}
    expected = {f"n{node}:{2 if node % 10 == 2 else 1}": DAY if node % 10 == 4 else 0 for node in range(NODES)}
    bed.check(missing == expected, f"the gaps are {missing}")
    print(f"{server}, {NODES} nodes scraped every {STEP} s: {kwh:.3f} kWh, error {error:.1e}, in {seconds:.1f} s")


def main() -> None:
    bed.need("promtool")
    bed.binary()
    prometheus = bed.Prometheus({}, ["--storage.tsdb.retention.time=100y"])
    source = prometheus.folder / "month.txt"
    with source.open("w") as file:
        for node in range(NODES):
            file.writelines(lines(node))
        file.write("# EOF\n")
    # promtool reads the whole file for each block, so the blocks are as long as it allows.
    create = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h"]
    bed.run(*create, source, prometheus.data)
    source.unlink()

    with prometheus:
        check("Prometheus", prometheus.url)


if __name__ == "__main__":
    main()
