# Alerting rules for Prometheus. List this file under `rule_files`, and change the thresholds to suit you.
groups:
  - name: artifacts
    rules:
      - alert: ArtifactsFailuresSpike
        # At least 10 runs must have failed, so that one failure on a quiet day is no spike.
        expr: |
          (
            sum by (namespace) (increase(artifacts_namespace_failed_runs_total[15m]))
              / sum by (namespace) (increase(artifacts_namespace_runs_total[15m]))
          ) > 0.05 + 2 * (
            sum by (namespace) (increase(artifacts_namespace_failed_runs_total[1d] offset 15m))
              / (sum by (namespace) (increase(artifacts_namespace_runs_total[1d] offset 15m)) > 0)
            or 0 * sum by (namespace) (artifacts_namespace_runs_total)
          )
          and sum by (namespace) (increase(artifacts_namespace_failed_runs_total[15m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.namespace }} fail more than twice as often as in the day before.

      - alert: ArtifactsOverBudget
        expr: sum by (namespace) (increase(artifacts_namespace_cost_usd_total[1d])) > 100
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.namespace }} have cost more than $100 in a day.

      - alert: ArtifactsBacklog
        expr: artifacts_backlog > 10000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The backlog of {{ $labels.kind }} has stayed above 10,000 for half an hour.

      - alert: ArtifactsDiskAlmostFull
        expr: artifacts_disk_free_bytes / artifacts_disk_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The data folder's disk has less than a tenth free.
