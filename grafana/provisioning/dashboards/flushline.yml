apiVersion: 1

providers:
  - name: Flushline
    folder: Flushline
    type: file
    options:
      path: /etc/grafana/dashboards/flushline
