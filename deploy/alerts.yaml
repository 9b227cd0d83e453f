# Prometheus alert rules for mpsd. docs/metrics.md says how to load them.
# They work the same on --metrics-listen and on --metrics-file.
groups:
  - name: mpsd
    rules:
      - alert: MpsdNotReady
        expr: mpsd_ready == 0 unless ignoring (phase) mpsd_phase{phase="stopped"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: MPS is not ready on {{ $labels.instance }}.
          description: Run `mpsd status` and `mpsd doctor` on the node.

      - alert: MpsdResourceBlocked
        expr: mpsd_resource_state{state="blocked"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} takes no new clients."
          description: A restart would not help or would harm jobs. `mpsd status` has the reason.

      - alert: MpsdResourceDegraded
        expr: mpsd_resource_degraded == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} is degraded."
          description: Servers keep failing or a GPU is lost. Run `mpsd doctor` on the node.

      - alert: MpsdDaemonRestarting
        expr: increase(mpsd_resource_restarts_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: The daemon of {{ $labels.resource }} on {{ $labels.instance }} keeps restarting.
          description: The log of mpsd says how each one ended.

      - alert: MpsdDrainOverdue
        expr: >-
          time() - mpsd_resource_state_since_timestamp_seconds > 3600
          and ignoring (state) mpsd_resource_state{state="draining"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} has drained for over an hour."
          description: A config change waits for the clients that `mpsd status` lists.

      - alert: MpsdConfigNotApplied
        expr: mpsd_last_reload_successful == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: mpsd on {{ $labels.instance }} has not applied its config.
          description: The last good plan, if there was one, still runs. `mpsd status` says why.

      # An mpsd that has nothing to run exits, and its last file stays true.
      - alert: MpsdMetricsStale
        expr: >-
          time() - mpsd_heartbeat_timestamp_seconds > 120
          unless ignoring (phase) mpsd_phase{phase=~"idle|stopped"} == 1
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: mpsd on {{ $labels.instance }} has stopped updating its metrics.
          description: It is dead, stuck or cannot write the file, so mpsd_ready proves nothing.

      - alert: MpsdClientNearMemoryLimit
        expr: >-
          mpsd_client_memory_bytes
          / ignoring (pid, command, pod_uid, container_id) group_left
          mpsd_resource_memory_limit_bytes > 0.95
        for: 15m
        labels:
          severity: info
        annotations:
          summary: Client {{ $labels.pid }} on {{ $labels.instance }} is near its memory limit.
          description: Its next allocation may fail. pinnedDeviceMemoryLimit raises the limit.
