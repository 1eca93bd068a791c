# Alerts about streamdbn itself. They take each app to be scraped as a job of its own.
groups:
  - name: streamdbn-workers
    rules:
      - alert: StreamdbnNoWorker
        expr: absent(streamdbn_ready) or (count by (job) (streamdbn_ready offset 1h) unless count by (job) (streamdbn_ready))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker answers, so no machine is being watched.

      - alert: StreamdbnNotReady
        expr: streamdbn_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A worker is not serving its partitions. Its log says what it waits for.

      - alert: StreamdbnStalled
        expr: >-
          sum without (topic, partition) (streamdbn_lag_records or streamdbn_rekey_lag_records) > 0
          and increase(streamdbn_commits_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker has input waiting, and commits nothing.

      # A backlog that is shrinking needs nobody.
      - alert: StreamdbnFallingBehind
        expr: >-
          sum by (job) (streamdbn_lag_records or streamdbn_rekey_lag_records) > 10000
          unless sum by (job) (streamdbn_lag_records or streamdbn_rekey_lag_records)
          < sum by (job) (streamdbn_lag_records offset 10m or streamdbn_rekey_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backlog is not shrinking. Add workers, or look for a quota.

      # Not `increase`: a worker finds the loss as it starts, so the counter's first sample already holds it.
      - alert: StreamdbnInputLost
        expr: streamdbn_lost_records_total > 0 unless streamdbn_lost_records_total == streamdbn_lost_records_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted input before it was read. Raise the input topic's retention.

  # Remove this group if you do not run `streamdbn notify`.
  - name: streamdbn-notifiers
    rules:
      - alert: StreamdbnNoNotifier
        expr: absent(streamdbn_notify_active) or max by (job, receiver) (streamdbn_notify_active) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No notifier is delivering, so the machines' alerts reach nobody.

      - alert: StreamdbnReceiverFailing
        expr: increase(streamdbn_notify_failed_requests_total[10m]) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Requests to a receiver keep failing. The notifier's log says why.

      - alert: StreamdbnAlertsRefused
        expr: >-
          streamdbn_notify_refused_total > 0
          unless streamdbn_notify_refused_total == streamdbn_notify_refused_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: A receiver refused an alert. The notifier's log names it.

      - alert: StreamdbnAlertsLost
        expr: streamdbn_notify_lost_total > 0 unless streamdbn_notify_lost_total == streamdbn_notify_lost_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted alert events before they were delivered. Raise the alerts topic's retention.
