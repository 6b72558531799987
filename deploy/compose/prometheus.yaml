global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: corescope
    static_configs:
      - targets: ["corescope:10738"]
