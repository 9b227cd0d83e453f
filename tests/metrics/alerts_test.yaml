# For `promtool test rules`. In each case node a has the fault and node b does not.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: not ready for a while, but neither a blip nor a clean stop
    interval: 1m
    input_series:
      - {series: 'mpsd_ready{instance="a"}', values: 0x10}
      - {series: 'mpsd_phase{instance="a",phase="stopped"}', values: 0x10}
      - {series: 'mpsd_ready{instance="b"}', values: 0 0 0 1 0x7}
      - {series: 'mpsd_ready{instance="c"}', values: 0x10}
      - {series: 'mpsd_phase{instance="c",phase="stopped"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="MpsdNotReady",instance="a"}', value: 1}]

  - name: blocked
    interval: 1m
    input_series:
      - {series: 'mpsd_resource_state{instance="a",resource="r",state="blocked"}', values: 1x5}
      - {series: 'mpsd_resource_state{instance="b",resource="r",state="blocked"}', values: 0x5}
      - {series: 'mpsd_resource_state{instance="b",resource="r",state="ready"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="MpsdResourceBlocked",instance="a"}', value: 1}]

  - name: degraded
    interval: 1m
    input_series:
      - {series: 'mpsd_resource_degraded{instance="a",resource="r"}', values: 1x15}
      - {series: 'mpsd_resource_degraded{instance="b",resource="r"}', values: 1x5 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="MpsdResourceDegraded",instance="a"}', value: 1}]

  - name: many restarts, but not one, nor a counter that begins again
    interval: 1m
    input_series:
      - {series: 'mpsd_resource_restarts_total{instance="a",resource="r"}', values: 0+1x15}
      - {series: 'mpsd_resource_restarts_total{instance="b",resource="r"}', values: 9x5 0x5 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MpsdDaemonRestarting",instance="a"}', value: 1}]

  - name: a long drain, but neither a long time ready nor a young drain
    interval: 1m
    input_series:
      - {series: 'mpsd_resource_state{instance="a",resource="r",state="draining"}', values: 1x70}
      - {series: 'mpsd_resource_state{instance="b",resource="r",state="draining"}', values: 0x70}
      - {series: 'mpsd_resource_state{instance="b",resource="r",state="ready"}', values: 1x70}
      - {series: 'mpsd_resource_state{instance="c",resource="r",state="draining"}', values: 1x70}
      - series: mpsd_resource_state_since_timestamp_seconds{instance="a",resource="r"}
        values: 0x70
      - series: mpsd_resource_state_since_timestamp_seconds{instance="b",resource="r"}
        values: 0x70
      - series: mpsd_resource_state_since_timestamp_seconds{instance="c",resource="r"}
        values: 1800x70
    alert_rule_test:
      - alertname: MpsdDrainOverdue
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: a, resource: r, severity: warning}
            exp_annotations:
              summary: r on a has drained for over an hour.
              description: A config change waits for the clients that `mpsd status` lists.

  - name: a config that stays refused
    interval: 1m
    input_series:
      - {series: 'mpsd_last_reload_successful{instance="a"}', values: 0x15}
      - {series: 'mpsd_last_reload_successful{instance="b"}', values: 0x5 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="MpsdConfigNotApplied",instance="a"}', value: 1}]

  - name: the file of a killed mpsd, but not that of a live or an idle one
    interval: 1m
    input_series:
      - {series: 'mpsd_heartbeat_timestamp_seconds{instance="a"}', values: 0x10}
      - {series: 'mpsd_phase{instance="a",phase="running"}', values: 1x10}
      - {series: 'mpsd_phase{instance="a",phase="idle"}', values: 0x10}
      - {series: 'mpsd_heartbeat_timestamp_seconds{instance="b"}', values: 0+60x10}
      - {series: 'mpsd_heartbeat_timestamp_seconds{instance="c"}', values: 0x10}
      - {series: 'mpsd_phase{instance="c",phase="idle"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="MpsdMetricsStale",instance="a"}', value: 1}]

  - name: the file of an idle mpsd that was to stay for its offers
    interval: 1m
    input_series:
      - {series: 'mpsd_heartbeat_timestamp_seconds{instance="a"}', values: 0x10}
      - {series: 'mpsd_phase{instance="a",phase="idle"}', values: 1x10}
      - {series: 'mpsd_heartbeat_due{instance="a"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="MpsdMetricsStale",instance="a"}', value: 1}]

  - name: one client of two near its limit, and one with no limit
    interval: 1m
    input_series:
      - {series: 'mpsd_client_memory_bytes{instance="a",gpu="0",pid="7",command="x"}', values: 99x20}
      - {series: 'mpsd_client_memory_bytes{instance="a",gpu="0",pid="8",command="x"}', values: 50x20}
      - {series: 'mpsd_resource_memory_limit_bytes{instance="a",gpu="0"}', values: 100x20}
      - {series: 'mpsd_client_memory_bytes{instance="b",gpu="0",pid="7",command="x"}', values: 99x20}
      - {series: 'mpsd_resource_memory_limit_bytes{instance="b",gpu="0"}', values: Inf+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{alertname="MpsdClientNearMemoryLimit",instance="a"}', value: 1}]

  - name: a failure during a drain, but neither a planned drain nor a wait for holds
    interval: 1m
    input_series:
      - {series: 'mpsd_ready{instance="a"}', values: 0x10}
      - {series: 'mpsd_resource_state{instance="a",resource="r",state="draining"}', values: 1x10}
      - {series: 'mpsd_resource_state{instance="a",resource="s",state="backing-off"}', values: 1x10}
      - {series: 'mpsd_ready{instance="b"}', values: 0x10}
      - {series: 'mpsd_resource_state{instance="b",resource="r",state="draining"}', values: 1x10}
      - {series: 'mpsd_resource_state{instance="b",resource="s",state="waiting"}', values: 1x10}
      - {series: 'mpsd_resource_state{instance="b",resource="s",state="backing-off"}', values: 0x10}
      - {series: 'mpsd_ready{instance="c"}', values: 0x10}
      - {series: 'mpsd_resource_awaits_holds{instance="c",resource="r"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MpsdNotReady",instance="a"}', value: 1}

  - name: a long wait for holds
    interval: 1m
    input_series:
      - {series: 'mpsd_resource_awaits_holds{instance="a",resource="r"}', values: 1x70}
      - {series: 'mpsd_resource_state_since_timestamp_seconds{instance="a",resource="r"}', values: 0x70}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="MpsdDrainOverdue",instance="a"}', value: 1}

  - name: new incidents, but neither an old one nor a counter that begins again
    interval: 1m
    input_series:
      - {series: 'mpsd_incidents_total{instance="a",kind="fault"}', values: 0x20 1x5}
      - {series: 'mpsd_incidents_total{instance="a",kind="server-lost"}', values: 0x20 1x5}
      - {series: 'mpsd_incidents_total{instance="a",kind="eviction"}', values: 0x20 1x5}
      - {series: 'mpsd_incidents_total{instance="b",kind="fault"}', values: 0 1x25}
      - {series: 'mpsd_incidents_total{instance="b",kind="server-lost"}', values: 3x20 0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 23m
        exp_samples:
          - {labels: '{alertname="MpsdServerFault",instance="a"}', value: 1}
          - {labels: '{alertname="MpsdServerCrashed",instance="a"}', value: 1}
          - {labels: '{alertname="MpsdWorkloadEvicted",instance="a"}', value: 1}

  - name: a daemon that died and was replaced at once
    interval: 1m
    input_series:
      - {series: 'mpsd_incidents_total{instance="a",kind="daemon-lost"}', values: 0x20 1x5}
      - {series: 'mpsd_incidents_total{instance="b",kind="daemon-lost"}', values: 0 1x25}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 23m
        exp_samples: [{labels: '{alertname="MpsdDaemonLost",instance="a"}', value: 1}]

  - name: a device that a ready node has withdrawn, once for all its tiers, but not in a drain
    interval: 1m
    input_series:
      - {series: 'mpsd_ready{instance="a"}', values: 1x20}
      - {series: 'mpsd_offer_healthy{instance="a",resource="r",gpu="0"}', values: 0x20}
      - {series: 'mpsd_offer_healthy{instance="a",resource="s",gpu="0"}', values: 0x20}
      - {series: 'mpsd_offer_healthy{instance="a",resource="s",gpu="1"}', values: 1x20}
      - {series: 'mpsd_ready{instance="b"}', values: 1x20}
      - {series: 'mpsd_offer_healthy{instance="b",resource="r",gpu="0"}', values: 1x10 0x10}
      - {series: 'mpsd_ready{instance="c"}', values: 0x20}
      - {series: 'mpsd_resource_state{instance="c",resource="r",state="draining"}', values: 1x20}
      - {series: 'mpsd_offer_healthy{instance="c",resource="r",gpu="0"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{alertname="MpsdDeviceWithdrawn",instance="a"}', value: 1}]

  - name: a queued client and an overrun that last
    interval: 1m
    input_series:
      - {series: 'mpsd_resource_hazard{instance="a",kind="queued-client"}', values: 1x10}
      - {series: 'mpsd_resource_hazard{instance="b",kind="queued-client"}', values: 0x4 1x5}
      - {series: 'mpsd_workload_over_limit{instance="a",workload="w"}', values: 1x10}
      - {series: 'mpsd_workload_over_limit{instance="b",workload="w"}', values: 0x5 1 0x3}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MpsdClientQueued",instance="a"}', value: 1}
          - {labels: '{alertname="MpsdWorkloadOverLimit",instance="a"}', value: 1}

  - name: near the limit that it was given, but not near today's, on this release and the first
    interval: 1m
    input_series:
      - {series: 'mpsd_workload_memory_bytes{instance="a",workload="w"}', values: 99x20}
      - {series: 'mpsd_workload_memory_limit_bytes{instance="a",workload="w"}', values: 100x20}
      - {series: 'mpsd_workload_memory_bytes{instance="b",workload="w"}', values: 99x20}
      - {series: 'mpsd_workload_memory_limit_bytes{instance="b",workload="w"}', values: 200x20}
      - {series: 'mpsd_workload_clients{instance="b",workload="w"}', values: 1x20}
      - {series: 'mpsd_client_memory_bytes{instance="b",pid="7"}', values: 99x20}
      - {series: 'mpsd_resource_memory_limit_bytes{instance="b"}', values: 100x20}
      - {series: 'mpsd_client_memory_bytes{instance="c",pid="7"}', values: 99x20}
      - {series: 'mpsd_resource_memory_limit_bytes{instance="c"}', values: 100x20}
      - {series: 'mpsd_resource_clients_with_old_limits{instance="c"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="MpsdClientNearMemoryLimit",instance="a"}', value: 1}
