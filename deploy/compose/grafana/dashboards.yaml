apiVersion: 1
providers:
  - name: corescope
    folder: corescope
    type: file
    options:
      path: /etc/grafana/corescope
