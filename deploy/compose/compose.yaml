# A simulated CPU, Prometheus and Grafana:  docker compose up --build
# This machine's own CPU:                   docker compose -f compose.yaml -f compose.host.yaml up --build
name: corescope

services:
  corescope:
    build: ../..
    image: corescope
    pull_policy: build
    command: [serve, --demo, --groups, "ipc,branch,cache,topdown,memory"]
    ports: ["127.0.0.1:10738:10738"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/corescope/fleet.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/corescope.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/corescope.yaml:ro
      - ../../dashboards:/etc/grafana/corescope:ro
    restart: unless-stopped

volumes:
  prometheus:
