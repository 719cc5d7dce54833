apiVersion: 1

datasources:
  - name: Flushline
    uid: flushline
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # The scrape interval, from which Grafana derives the span of each rate.
      timeInterval: 15s
