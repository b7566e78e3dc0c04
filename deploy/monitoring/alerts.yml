groups:
  # Every worker reports the same gauges for its queue's runs, hence `max by (namespace, run)`.
  - name: swarmflow-training
    rules:
      - alert: SwarmflowTrainingStalled
        expr: |
          changes((max by (namespace, run) (swarmflow_training_step))[10m:30s]) == 0
          and max by (namespace, run) (swarmflow_training_paused) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Run {{ $labels.run }} makes no progress. `swarmctl train describe` says what it waits for."

      - alert: SwarmflowTrainingPaused
        expr: max by (namespace, run) (swarmflow_training_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Run {{ $labels.run }} is paused. `swarmctl train describe` says why."

      - alert: SwarmflowFrequentRecoveries
        expr: |
          max by (namespace, run) (swarmflow_training_recoveries)
          - min by (namespace, run) (min_over_time(swarmflow_training_recoveries[1h])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Run {{ $labels.run }} has recovered {{ $value }} times in an hour."

      # Without workers there are no training gauges, so the rules above are silent.
      - alert: SwarmflowNoWorkers
        expr: sum(swarmflow_workers) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No worker is connected.

  - name: swarmflow-engine
    rules:
      - alert: SwarmflowServerDown
        expr: up{job="swarmflow-server"} == 0 or absent(swarmflow_serving)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A server's metrics cannot be read.

      - alert: SwarmflowServerNotServing
        expr: swarmflow_serving == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Server {{ $labels.instance }} is not serving. Its log says why."

      - alert: SwarmflowShardsUnowned
        expr: max by (service) (swarmflow_shards_unowned) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} {{ $labels.service }} shards have no server."

      - alert: SwarmflowOldBacklog
        expr: max by (namespace, task_queue, task) (swarmflow_backlog_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.task_queue }} has too few workers for its {{ $labels.task }} tasks."

      - alert: SwarmflowSlowCommits
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(swarmflow_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the commits of {{ $labels.instance }} take more than 250 ms."

      - alert: SwarmflowOverloaded
        expr: sum by (instance) (rate(swarmflow_requests_total{code="RESOURCE_EXHAUSTED"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.instance }} keeps refusing calls for overload."

      # The servers' count, which also covers workers that serve no metrics.
      - alert: SwarmflowWorkflowTasksFailing
        expr: sum(rate(swarmflow_retries_total{task="workflow"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Workflow tasks keep failing. The workers' logs name the runs.
