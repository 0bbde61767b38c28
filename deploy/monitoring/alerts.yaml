# Prometheus rules. For the Prometheus Operator, this is the spec of a PrometheusRule.
groups:
  - name: oarlock
    rules:
      - alert: OarlockDown
        expr: absent(oarlock_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No oarlock host is being scraped, so most likely no plugin runs.
      - alert: OarlockUnitHasNoLeader
        expr: max by (plugin, class, shard) (oarlock_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nothing reconciles for {{ $labels.plugin }} {{ $labels.class }}. See `oarlock status`."
      - alert: OarlockPluginRefused
        expr: max by (plugin) (oarlock_plugin_error) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest version of {{ $labels.plugin }} can't run, or was rolled back. See `oarlock status`."
      - alert: OarlockRolloutIsStuck
        expr: max by (plugin) (oarlock_rollout_active - oarlock_rollout_paused) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.plugin }} is not paused, and does not end. See `oarlock status`."
      - alert: OarlockReconcilesFail
        expr: |
          sum by (plugin, class) (rate(oarlock_reconcile_total{result=~"retry|fault"}[15m]))
            / sum by (plugin, class) (rate(oarlock_reconcile_total[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the reconciles of {{ $labels.plugin }} {{ $labels.class }} fail. See its Events."
      - alert: OarlockQueueIsSlow
        expr: histogram_quantile(0.9, sum by (plugin, class, le) (rate(oarlock_queue_wait_seconds_bucket[5m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys of {{ $labels.plugin }} {{ $labels.class }} wait over a minute for a worker."
      - alert: OarlockKeysDoNotSettle
        expr: sum by (plugin, class) (increase(oarlock_unsettled_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }} {{ $labels.class }} keeps writing the same objects. Is another controller undoing its writes?"
      - alert: OarlockLeadershipFlaps
        expr: sum by (plugin, class, shard) (increase(oarlock_terms_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }} {{ $labels.class }} keeps changing its leader. Can the host renew its Leases?"
      - alert: OarlockDeletionsHeld
        expr: max by (plugin) (oarlock_deletions_held) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The new version of {{ $labels.plugin }} would delete many children. Approve that, or roll it back."
      - alert: OarlockWebhooksFail
        expr: sum by (plugin, type, resource) (rate(oarlock_webhook_requests_total{result="failed"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.type }} webhook of {{ $labels.plugin }} for {{ $labels.resource }} fails, so requests are blocked or pass unchecked."
      - alert: OarlockWebhooksAreUnanswered
        expr: sum(rate(oarlock_webhook_unanswered_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API server calls webhooks of a plugin that does not run. See `oarlock status`.
      - alert: OarlockWebhooksAreSlow
        expr: histogram_quantile(0.99, sum by (plugin, type, resource, le) (rate(oarlock_webhook_duration_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.type }} webhook of {{ $labels.plugin }} for {{ $labels.resource }} holds requests up for over a second."
      - alert: OarlockWebhookCertificateExpires
        expr: min(oarlock_webhook_certificate_expiry_seconds) - time() < 14 * 24 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The webhooks' certificate expires within two weeks, so its rotation is stuck. See `oarlock status`.
