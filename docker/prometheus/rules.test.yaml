# promtool test rules docker/prometheus/rules.test.yaml
# Each check lists all the alerts that fire.
rule_files: [rules.yaml]
tests:
  - name: an idle app, with a short rebalance and a standby
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x10 0x2 1x80}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="m", receiver="webhook"}', values: 0x90}
      - {series: 'streamdbn_lag_records{job="pump", instance="a", partition="0"}', values: 0x90}
      - {series: 'streamdbn_commits_total{job="pump", instance="a"}', values: 7x90}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: nothing runs
    interval: 1m
    input_series:
      - {series: 'up', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="StreamdbnNoWorker"}', value: 1}, {labels: '{alertname="StreamdbnNoNotifier"}', value: 1}]

  - name: one of two apps has gone
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_ready{job="fans", instance="b"}', values: 1x60 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="StreamdbnNoWorker"}', value: 1}]

  - name: Kafka is down
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x9 0x80}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x9 0x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 21m
        exp_samples: [{labels: '{alertname="StreamdbnNotReady"}', value: 1}, {labels: '{alertname="StreamdbnNoNotifier"}', value: 1}]

  - name: commits stop with input waiting
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_lag_records{job="pump", instance="a", partition="0"}', values: 5x90}
      - {series: 'streamdbn_commits_total{job="pump", instance="a"}', values: 0+9x10 90x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 21m
        exp_samples: [{labels: '{alertname="StreamdbnStalled"}', value: 1}]

  - name: re-keying stalls
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_lag_records{job="pump", instance="a", partition="0"}', values: 0x90}
      - {series: 'streamdbn_rekey_lag_records{job="pump", instance="a", topic="in", partition="0"}', values: 5x90}
      - {series: 'streamdbn_commits_total{job="pump", instance="a"}', values: 7x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="StreamdbnStalled"}', value: 1}]

  - name: a backlog grows
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_lag_records{job="pump", instance="a", partition="0"}', values: 20000+500x90}
      - {series: 'streamdbn_commits_total{job="pump", instance="a"}', values: 0+9x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="StreamdbnFallingBehind"}', value: 1}]

  - name: a backlog shrinks
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_lag_records{job="pump", instance="a", partition="0"}', values: 900000-500x90}
      - {series: 'streamdbn_commits_total{job="pump", instance="a"}', values: 0+9x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: losses are found before the first scrape
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_lost_records_total{job="pump", instance="a"}', values: 40x90}
      - {series: 'streamdbn_notify_lost_total{job="pump", instance="n", receiver="webhook"}', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: [{labels: '{alertname="StreamdbnInputLost"}', value: 1}, {labels: '{alertname="StreamdbnAlertsLost"}', value: 1}]
      - expr: *firing
        eval_time: 65m
        exp_samples: []

  - name: a receiver fails once and refuses an event
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_notify_failed_requests_total{job="pump", instance="n", receiver="webhook"}', values: 0x4 3x85}
      - {series: 'streamdbn_notify_refused_total{job="pump", instance="n", receiver="webhook"}', values: 0x4 1x85}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples: [{labels: '{alertname="StreamdbnAlertsRefused"}', value: 1}]
      - expr: *firing
        eval_time: 21m
        exp_samples: [{labels: '{alertname="StreamdbnAlertsRefused"}', value: 1}]
      - expr: *firing
        eval_time: 70m
        exp_samples: []

  - name: a receiver stays down
    interval: 1m
    input_series:
      - {series: 'streamdbn_ready{job="pump", instance="a"}', values: 1x90}
      - {series: 'streamdbn_notify_active{job="pump", instance="n", receiver="webhook"}', values: 1x90}
      - {series: 'streamdbn_notify_failed_requests_total{job="pump", instance="n", receiver="webhook"}', values: 0+2x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="StreamdbnReceiverFailing"}', value: 1}]
