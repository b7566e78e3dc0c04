# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: only a run that is open, unpaused and still is stalled, and once for all workers
    interval: 1m
    input_series:
      - {series: 'swarmflow_training_step{run="still",instance="a"}', values: 7x30}
      - {series: 'swarmflow_training_step{run="still",instance="b"}', values: 7x30}
      - {series: 'swarmflow_training_paused{run="still",instance="a"}', values: 0x30}
      - {series: 'swarmflow_training_paused{run="still",instance="b"}', values: 0x30}
      - {series: 'swarmflow_training_step{run="moving"}', values: 0+1x30}
      - {series: 'swarmflow_training_paused{run="moving"}', values: 0x30}
      - {series: 'swarmflow_training_step{run="paused"}', values: 7x30}
      - {series: 'swarmflow_training_paused{run="paused"}', values: 1x30}
      - {series: 'swarmflow_training_step{run="resumed"}', values: 7x30}
      - {series: 'swarmflow_training_paused{run="resumed"}', values: 1x20 0x9}
      - {series: 'swarmflow_training_step{run="ended"}', values: 7x20 stale}
      - {series: 'swarmflow_training_paused{run="ended"}', values: 0x20 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: SwarmflowTrainingStalled}
      - eval_time: 25m
        alertname: SwarmflowTrainingStalled
        exp_alerts:
          - exp_labels: {run: still, severity: critical}
            exp_annotations:
              summary: Run still makes no progress. `swarmctl train describe` says what it waits for.
      - eval_time: 25m
        alertname: SwarmflowTrainingPaused
        exp_alerts:
          - exp_labels: {run: paused, severity: warning}
            exp_annotations: {summary: Run paused is paused. `swarmctl train describe` says why.}

  - name: recoveries count across a change of workers, and old ones do not count
    interval: 1m
    input_series:
      - {series: 'swarmflow_training_recoveries{run="shaky",instance="a"}', values: 0+1x3 stale}
      - {series: 'swarmflow_training_recoveries{run="shaky",instance="b"}', values: _x4 4+1x2}
      - {series: 'swarmflow_training_recoveries{run="calm",instance="b"}', values: 40x6}
    alert_rule_test:
      - eval_time: 6m
        alertname: SwarmflowFrequentRecoveries
        exp_alerts:
          - exp_labels: {run: shaky, severity: warning}
            exp_annotations: {summary: Run shaky has recovered 6 times in an hour.}

  - name: a healthy engine raises nothing, and a sick one raises each alert
    interval: 1m
    input_series:
      - {series: 'up{job="swarmflow-server",instance="b"}', values: 1x20 0x20}
      - {series: 'swarmflow_serving{instance="a"}', values: 1x20 0x20}
      - {series: 'swarmflow_workers{instance="a"}', values: 2x20 0x20}
      - {series: 'swarmflow_shards_unowned{service="history"}', values: 0x10 32 0x8 32x20}
      - {series: 'swarmflow_backlog_age_seconds{task_queue="q",place="memory"}', values: 1x41}
      - {series: 'swarmflow_backlog_age_seconds{task_queue="q",place="database"}', values: 0x20 0+60x20}
      - {series: 'swarmflow_commit_seconds_bucket{instance="a",le="0.01"}', values: 0+100x20 2000x20}
      - {series: 'swarmflow_commit_seconds_bucket{instance="a",le="1"}', values: 0+100x41}
      - {series: 'swarmflow_commit_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x41}
      - {series: 'swarmflow_requests_total{instance="a",code="OK"}', values: 0+100x41}
      - {series: 'swarmflow_requests_total{instance="a",code="RESOURCE_EXHAUSTED"}', values: 3x20 3+5x20}
      - {series: 'swarmflow_retries_total{task="activity"}', values: 0+9x41}
      - {series: 'swarmflow_retries_total{task="workflow"}', values: 1x5 2x14 2+1x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SwarmflowNoWorkers"}', value: 1}
          - {labels: '{alertname="SwarmflowServerDown"}', value: 1}
          - {labels: '{alertname="SwarmflowServerNotServing"}', value: 1}
          - {labels: '{alertname="SwarmflowShardsUnowned"}', value: 1}
          - {labels: '{alertname="SwarmflowOldBacklog"}', value: 1}
          - {labels: '{alertname="SwarmflowSlowCommits"}', value: 1}
          - {labels: '{alertname="SwarmflowOverloaded"}', value: 1}
          - {labels: '{alertname="SwarmflowWorkflowTasksFailing"}', value: 1}
