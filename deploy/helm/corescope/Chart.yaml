apiVersion: v2
name: corescope
description: Energy, frequency, C-states and performance counters from every node's CPUs, for Prometheus
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [prometheus, energy, rapl, pmu]
annotations:
  artifacthub.io/license: Apache-2.0
