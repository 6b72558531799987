#!/usr/bin/env python3
"""Every query of the dashboards returns data from a real Prometheus, and watts and kWh are the simulated truth.

Prometheus scrapes with the chart's relabelling. The cluster "lab" has an Intel and an AMD node that export all that
they can, and the cluster "chart" has one node with the chart's default configuration.
"""

import json
import math
import re
import time
from contextlib import ExitStack

import bed
import tools

yaml = tools.python_module("yaml", "pyyaml")
PERIOD = 20  # Seconds: the dashboards' time range.
TOLERANCE = 0.04  # A tick and a scrape may each be late at either end of so short a period.
PRICE, INTENSITY, PUE = 0.25, 300, 1.5
UID = "3d8d27fd-1a2f-43c1-a0f5-24b59cfe000"
EVERYTHING = 'groups = ["ipc", "branch", "cache", "tlb", "flops", "topdown", "numa", "memory"]\n'
BOARDS = {path.stem: json.loads(path.read_text()) for path in bed.ROOT.glob("dashboards/*.json")}


def manifest(file, kind):
    objects = yaml.safe_load_all((bed.ROOT / "deploy/kubernetes" / file).read_text())
    return next(each for each in objects if each["kind"] == kind)


def pod(number):
    return f"/kubepods/burstable/pod{UID}{number}/{number:064x}"


def scrape_config(agents):
    """What the Prometheus operator makes of the PodMonitor, but with a fixed list of targets."""
    (endpoint,) = manifest("monitoring.yaml", "PodMonitor")["spec"]["podMetricsEndpoints"]

    def steps(name):
        return [{re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in s.items()} for s in endpoint[name]]

    own = {"namespace": "corescope", "pod": "corescope-x7k2p", "container": "corescope", "endpoint": "metrics"}
    targets = [
        {"targets": [agent.address], "labels": own | {"__meta_kubernetes_pod_node_name": name, "cluster": cluster}}
        for (cluster, name), agent in agents.items()
    ]
    job = {"job_name": "podMonitor/corescope/corescope/0", "static_configs": targets}
    job |= {"relabel_configs": steps("relabelings"), "metric_relabel_configs": steps("metricRelabelings")}
    return bed.scraping(rule_files=[bed.ROOT / "deploy/prometheus/rules.yaml"]) | {"scrape_configs": [job]}


class Viewer:
    """Runs panels' queries as Grafana would, for the period that ends at `end`."""

    def __init__(self, prometheus, end):
        self.prometheus, self.end = prometheus, end

    def fill(self, expression, cluster="lab", node=""):
        values = {"cluster": cluster, "node": node, "tenant": ".*", "price": PRICE, "intensity": INTENSITY, "pue": PUE}
        values |= {"__rate_interval": f"{PERIOD}s", "__range": f"{PERIOD}s", "__range_s": PERIOD}
        return re.sub(r"\$([a-z_]+)", lambda name: str(values[name[1]]), expression)

    def has_data(self, target, **scope):
        query = self.fill(target["expr"], **scope)
        if target["instant"]:
            return any(math.isfinite(series.value) for series in self.prometheus.query(query, time=self.end))
        found = self.prometheus.api("query_range", query=query, start=self.end - 10, end=self.end, step=5)["result"]
        return any(math.isfinite(float(value)) for series in found for _, value in series["values"])

    def read(self, board, title, column=0, node="", **labels):
        (panel,) = (panel for panel in BOARDS[board]["panels"] if panel["title"] == title)
        found = self.prometheus.query(self.fill(panel["targets"][column]["expr"], node=node), time=self.end)
        (value,) = (series.value for series in found if labels.items() <= series.labels.items())
        return value


def targets(*boards):
    return [
        (f"{b}/{p['title']}/{t['legendFormat']}", t)
        for b in boards
        for p in BOARDS[b]["panels"]
        for t in p.get("targets", [])
    ]


def check_every_query(viewer, lab):
    empty = [name for name, target in targets(*BOARDS) if not any(viewer.has_data(target, node=node) for node in lab)]
    assert not empty, f"no data on any node: {empty}"
    empty = [name for name, target in targets("fleet", "bill") if not viewer.has_data(target, cluster="chart")]
    assert not empty, f"no data with the chart's defaults: {empty}"
    for variable in (each for board in BOARDS.values() for each in board["templating"]["list"]):
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", viewer.fill(variable["query"])).groups()
            assert any(label in found.labels for found in viewer.prometheus.query(series)), variable["name"]


def check_truth(viewer, truths, job_joules):
    def watts(node, *domains):
        return sum(package["watts"].get(domain, 0) for package in truths[node]["packages"] for domain in domains)

    total = sum(watts(node, "package", "dram") for node in truths)
    kwh = total * PERIOD / 3.6e6
    pairs = [
        (viewer.read("fleet", "Power"), total),
        (viewer.read("fleet", "Energy"), kwh),
        (viewer.read("fleet", "Power by domain", domain="dram"), sum(watts(node, "dram") for node in truths)),
        (viewer.read("bill", "Energy"), kwh),
        (viewer.read("bill", "Cost"), kwh * PUE * PRICE),
        (viewer.read("bill", "CO₂e"), kwh * PUE * INTENSITY),
        (viewer.read("bill", "In the tables"), 1),
    ]
    for node in truths:
        true = watts(node, "package", "dram")
        pairs += [
            (viewer.read("node", "Power", node=node), true),
            (viewer.read("fleet", "Nodes", 0, instance=node), true),
        ]
    errors = [bed.near(f"reading {index}", got, true, TOLERANCE) for index, (got, true) in enumerate(pairs)]
    short = viewer.read("bill", "The 100 largest workloads", name="short-0")
    return max(errors), bed.near("the short pod's energy", short * 3.6e6, job_joules, 0.25)


def check_labels(prometheus):
    for series in prometheus.query("corescope_socket_energy_joules_total"):
        assert series.labels["instance"] == series.labels["node"] and series.labels["job"] == "corescope"
        assert not {"namespace", "pod", "container"} & series.labels.keys()
    joinable = f'corescope_workload_energy_joules_total{{node="amd", namespace="shop", pod="web-0", uid="{UID}0"}}'
    assert prometheus.query(joinable)
    assert not prometheus.query('corescope_tenant_energy_joules_total{kind!="kubernetes", namespace!=""}')
    assert prometheus.query('tenant:corescope_power_watts:rate5m{namespace="shop"} > 0')
    assert not (alerts := prometheus.query("ALERTS")), alerts


def main():
    bed.binary()
    bed.need("prometheus")
    default = manifest("corescope.yaml", "ConfigMap")["data"]["corescope.toml"]
    with ExitStack() as stack:
        nodes, agents = {}, {}
        for key, machine, options in (
            (("lab", "intel"), "sapphirerapids", {"sockets": 1, "smt": "off"}),
            (("lab", "amd"), "zen3-chagall", {"cpuidle": True}),
            (("chart", "plain"), "icelake", {"sockets": 2}),
        ):
            node = nodes[key[1]] = stack.enter_context(bed.vnode(machine, cgroup="v2", **options))
            node.ctl("workload-add", pod(0), "0-3", 0.8, "pod=shop/web-0")
            floor = node.truth()["packages"][0]["idle_watts"]
            lab = f'interval = "500ms"\nwindow = "5s"\n{EVERYTHING}[accounting]\nidle_watts = {floor}\n'
            agents[key] = stack.enter_context(bed.Agent(node, lab if key[0] == "lab" else default))
        prometheus = stack.enter_context(bed.Prometheus(scrape_config(agents)))
        prometheus.wait_for("count(corescope_socket_power_watts) > 3 and count(up == 1) == 3")

        time.sleep(PERIOD / 2)
        nodes["amd"].ctl("workload-add", pod(1), "4-11", 1, "pod=batch/short-0")
        time.sleep(4)
        nodes["amd"].ctl("workload-remove", pod(1))
        time.sleep(PERIOD / 2 - 3)
        viewer = Viewer(prometheus, time.time())
        truths = {name: nodes[name].truth() for name in ("intel", "amd")}

        check_labels(prometheus)
        worst, short = check_truth(viewer, truths, truths["amd"]["workloads"][pod(1)]["joules"])
        check_every_query(viewer, truths)
        print(f"{len(targets(*BOARDS))} queries have data; watts and kWh are within {worst:.2%}, a 4 s pod {short:.1%}")


if __name__ == "__main__":
    main()
