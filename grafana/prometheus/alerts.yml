groups:
  - name: flushline
    rules:
      - alert: FlushlineBrokerDown
        expr: up{job="flushline"} == 0 or flushline_serving == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or is not serving clients"
          runbook: docs/monitoring.md#flushlinebrokerdown

      - alert: FlushlineProduceErrors
        expr: rate(flushline_produce_errors_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanize }} batches a second"
          runbook: docs/monitoring.md#flushlineproduceerrors

      # A disk that keeps up leaves a time window at most three quarters used.
      - alert: FlushlineWindowNearBound
        expr: quantile_over_time(0.9, flushline_topic_flush_window_used_ratio[5m]) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its flush window"
          runbook: docs/monitoring.md#flushlinewindownearbound

      - alert: FlushlineSlowSyncs
        expr: histogram_quantile(0.99, rate(flushline_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in 100 on {{ $labels.instance }} takes {{ $value | humanizeDuration }} or more"
          runbook: docs/monitoring.md#flushlineslowsyncs

      # A sync that never ends reaches no histogram.
      - alert: FlushlineDiskStalled
        expr: flushline_waiting_records > 0 and rate(flushline_sync_duration_seconds_count[1m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Producers wait on {{ $labels.instance }}, and no sync ends"
          runbook: docs/monitoring.md#flushlinediskstalled

      - alert: FlushlineDiskFilling
        expr: |
          flushline_disk_free_bytes / flushline_disk_size_bytes < 0.1
          or (
            flushline_disk_free_bytes / flushline_disk_size_bytes < 0.4
            and predict_linear(flushline_disk_free_bytes[1h], 4 * 3600) < 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is filling: {{ $value | humanizePercentage }} is free"
          runbook: docs/monitoring.md#flushlinediskfilling

      - alert: FlushlineDiskFull
        expr: flushline_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of disk space"
          runbook: docs/monitoring.md#flushlinediskfull

      # A core whose journal failed at the start may not know which logs it has.
      - alert: FlushlineLogOffline
        expr: flushline_offline_logs > 0 or flushline_offline_cores > 0
        labels: {severity: critical}
        annotations:
          summary: "Partitions on {{ $labels.instance }} refuse reads and writes after a storage failure"
          runbook: docs/monitoring.md#flushlinelogoffline

      - alert: FlushlineLogDamaged
        expr: flushline_damaged_logs > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found damaged data in {{ $value }} partition(s)"
          runbook: docs/monitoring.md#flushlinelogdamaged

      # Lag rises and falls between commits, so its least now is held against its most before.
      - alert: FlushlineLagGrowing
        expr: |
          sum by (job, consumergroup, topic) (
            min_over_time(kafka_consumergroup_lag{job="flushline"}[5m])
            - max_over_time(kafka_consumergroup_lag{job="flushline"}[5m] offset 10m)
          ) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} falls ever further behind in {{ $labels.topic }}"
          runbook: docs/monitoring.md#flushlinelaggrowing
