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

      # A sync that never ends reaches no histogram. Under the minimum, records wait for followers.
      - alert: FlushlineDiskStalled
        expr: |
          flushline_waiting_records > 0 and rate(flushline_sync_duration_seconds_count[1m]) == 0
          unless flushline_under_min_isr_partitions > 0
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
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Damage in {{ $value }} partition(s) on {{ $labels.instance }} has not been mended"
          runbook: docs/monitoring.md#flushlinelogdamaged

      # Damage that is found before a node's first scrape shows as no increase.
      - alert: FlushlineDamageFound
        expr: |
          increase(flushline_damage_found_total[1h]) > 0
          or (flushline_damage_found_total > 0 unless flushline_damage_found_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has lost or changed stored bytes"
          runbook: docs/monitoring.md#flushlinedamagefound

      - alert: FlushlineScrubOverdue
        expr: flushline_scrub_age_seconds > flushline_scrub_interval_seconds
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Stored bytes on {{ $labels.instance }} have gone unchecked for {{ $value | humanizeDuration }}"
          runbook: docs/monitoring.md#flushlinescruboverdue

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

  # These take the brokers that share a `cluster` label, or have none, for one cluster.
  - name: flushline-replication
    rules:
      - alert: FlushlinePartitionsOffline
        expr: max without (instance) (flushline_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partition(s) have no leader"
          runbook: docs/monitoring.md#flushlinepartitionsoffline

      - alert: FlushlineUnderMinInSync
        expr: flushline_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partition(s) that {{ $labels.instance }} leads refuse acks=all"
          runbook: docs/monitoring.md#flushlineundermininsync

      - alert: FlushlineUnderReplicated
        expr: flushline_under_replicated_partitions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partition(s) that {{ $labels.instance }} leads have a replica out of sync"
          runbook: docs/monitoring.md#flushlineunderreplicated

      - alert: FlushlineNoController
        expr: sum without (instance) (flushline_active_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node leads the metadata quorum"
          runbook: docs/monitoring.md#flushlinenocontroller

      - alert: FlushlineNodeCutOff
        expr: flushline_cut_off == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No majority of the voters answers {{ $labels.instance }}"
          runbook: docs/monitoring.md#flushlinenodecutoff

      # An election before a node's first scrape shows as no increase.
      - alert: FlushlineUncleanElection
        expr: |
          increase(flushline_unclean_leader_elections_total[15m]) > 0
          or (flushline_unclean_leader_elections_total > 0 unless flushline_unclean_leader_elections_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} elected a replica that may lack acknowledged records"
          runbook: docs/monitoring.md#flushlineuncleanelection

      - alert: FlushlineFrequentElections
        expr: sum without (instance) (increase(flushline_leader_elections_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Leaders have kept changing for half an hour"
          runbook: docs/monitoring.md#flushlinefrequentelections

      - alert: FlushlineSlowElections
        expr: |
          increase(flushline_leader_election_duration_seconds_sum[15m])
          / increase(flushline_leader_election_duration_seconds_count[15m]) > 1
        labels: {severity: warning}
        annotations:
          summary: "Elections on {{ $labels.instance }} take {{ $value | humanizeDuration }} on average"
          runbook: docs/monitoring.md#flushlineslowelections

      - alert: FlushlineReplicaLagGrowing
        expr: |
          min_over_time(flushline_replica_lag_records[5m])
          - max_over_time(flushline_replica_lag_records[5m] offset 10m) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A follower of {{ $labels.instance }} falls ever further behind"
          runbook: docs/monitoring.md#flushlinereplicalaggrowing

      - alert: FlushlineManyPartitions
        expr: flushline_partitions > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value }} partitions"
          runbook: docs/monitoring.md#flushlinemanypartitions
