#!/usr/bin/env python3
"""What a node costs Prometheus: the tables of docs/scale.md. It takes about six minutes.

sudo CORESCOPE=target/release/corescope benches/prometheus_cost.py
"""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/beds"))
import bed  # noqa: E402

MACHINES = ["icelake", "skylake-x", "genoa"]
LEVELS = [["socket"], ["numa", "l3", "socket"], ["core", "socket"], ["thread", "core", "socket"]]
PODS, NAMESPACES = 30, 10
COPIES = 150  # Of one agent, as so many targets.
SECONDS = 240  # A chunk of 120 samples.


def count(agent: bed.Agent) -> int:
    """The series in a scrape, once the gauges have appeared."""
    bed.wait_until("gauges", lambda: agent.scrape().series("socket_instructions_per_cycle"))
    time.sleep(2)
    return sum(map(len, agent.scrape().families.values()))


def hardware_series() -> None:
    print("| `levels` |", " | ".join(MACHINES), "|")
    for levels in LEVELS:
        counts = []
        for machine in MACHINES:
            config = f"levels = {json.dumps(levels)}\naccounting.enabled = false"
            with bed.vnode(machine, cpuidle=True) as node, bed.Agent(node, config) as agent:
                counts.append(f"{count(agent):,}")
        print(f"| {', '.join(levels)} | {' | '.join(counts)} |", flush=True)


def add_pods(node: Any) -> None:
    for number in range(PODS):
        path = f"/kubepods/burstable/pod3d8d27fd-1a2f-43c1-a0f5-24b59cfe{number:04}/{number:064x}"
        node.ctl("workload-add", path, number, 0.9, f"pod=team-{number % NAMESPACES}/web-6d4cf56db6-{number:05}")


def resident_bytes(prometheus: bed.Prometheus) -> float:
    return bed.Scrape(bed.fetch(f"{prometheus.url}/metrics")[1]).total("process_resident_memory_bytes")


def prometheus_bytes() -> None:
    with bed.vnode("skylake-x", cgroup="v2", smt="off", burst=7.3) as node:
        add_pods(node)
        with bed.Agent(node, 'levels = ["socket"]') as agent:
            series = count(agent)
            families = agent.scrape().families
            for name in ("workload", "tenant"):
                print(f"{name} series:", sum(len(found) for each, found in families.items() if each.startswith(name)))
            with bed.Prometheus(bed.scraping()) as empty:
                time.sleep(5)
                baseline = resident_bytes(empty)

            config = bed.scraping(interval="2s")
            labels = [{"instance": f"node-{n:05}", "node": f"node-{n:05}"} for n in range(COPIES)]
            config["scrape_configs"][0]["static_configs"] = [{"targets": [agent.address], "labels": x} for x in labels]
            with bed.Prometheus(config, ["--web.enable-admin-api"]) as prometheus:
                time.sleep(SECONDS)
                resident = resident_bytes(prometheus) - baseline
                name = prometheus.api("admin/tsdb/snapshot", skip_head="false")["name"]
                blocks = list((prometheus.data / "snapshots" / name).iterdir())
                stats = [json.loads((block / "meta.json").read_text())["stats"] for block in blocks]
                chunks = sum(path.stat().st_size for block in blocks for path in block.glob("chunks/*"))
                stored = max(each["numSeries"] for each in stats)
                samples = sum(each["numSamples"] for each in stats)
                index = max((block / "index").stat().st_size for block in blocks)
    version = re.findall(r"version (\S+)", bed.run("sh", "-c", "prometheus --version 2>&1"))[0]
    print(f"A node with {PODS} pods in {NAMESPACES} namespaces has {series} series.")
    print(f"Prometheus {version} held {stored:,} series and {samples:,} samples:")
    print(f"{resident / stored:,.0f} B of memory and {index / stored:.0f} B of index a series, ", end="")
    print(f"{chunks / samples:.2f} B of disk a sample")


if __name__ == "__main__":
    hardware_series()
    prometheus_bytes()
