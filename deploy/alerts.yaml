# Prometheus alert rules for mpsd. docs/metrics.md says how to load them.
# They work the same on --metrics-listen and on --metrics-file.
groups:
  - name: mpsd
    rules:
      # A change of config that waits for jobs is planned, unless something fails meanwhile.
      - alert: MpsdNotReady
        expr: >-
          mpsd_ready == 0
          unless ignoring (phase) mpsd_phase{phase="stopped"} == 1
          unless on (job, instance) (
            (mpsd_resource_state{state="draining"} == 1 or mpsd_resource_awaits_holds == 1)
            unless on (job, instance)
            mpsd_resource_state{state=~"starting|backing-off|blocked"} == 1
          )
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
          and ignoring (state)
          (mpsd_resource_state{state="draining"} == 1 or mpsd_resource_awaits_holds == 1)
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

      # An mpsd that has nothing to run exits, and its last file stays true, unless it is due to stay.
      - alert: MpsdMetricsStale
        expr: >-
          time() - mpsd_heartbeat_timestamp_seconds > 120
          unless ignoring (phase) (
            mpsd_phase{phase=~"idle|stopped"} == 1
            unless ignoring (phase) mpsd_heartbeat_due == 1
          )
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: mpsd on {{ $labels.instance }} has stopped updating its metrics.
          description: It is dead, stuck or cannot write the file, so mpsd_ready proves nothing.

      - alert: MpsdServerFault
        expr: increase(mpsd_incidents_total{kind="fault"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A fatal GPU error has ended the jobs of an MPS server on {{ $labels.instance }}.
          description: "`mpsd incidents` names them. Each needs a restart."

      - alert: MpsdServerCrashed
        expr: increase(mpsd_incidents_total{kind="server-lost"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: An MPS server on {{ $labels.instance }} has crashed, or cannot start.
          description: "`mpsd incidents` names the jobs that it had. Each needs a restart."

      # The repair is too quick for any other rule, but the daemon's jobs have ended.
      - alert: MpsdDaemonLost
        expr: increase(mpsd_incidents_total{kind="daemon-lost"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A control daemon on {{ $labels.instance }} has died or hung.
          description: "`mpsd incidents` names the jobs that it had. Each needs a restart."

      # After a fatal Xid, or the loss of a GPU that is not under MPS, the node stays ready.
      - alert: MpsdDeviceWithdrawn
        expr: >-
          max without (resource, kind) (mpsd_offer_healthy) == 0
          and on (job, instance) mpsd_ready == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} takes no new workloads.
          description: "`mpsd status` has the reason."

      - alert: MpsdClientQueued
        expr: mpsd_resource_hazard{kind="queued-client"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A job hangs behind another uid on {{ $labels.resource }} of {{ $labels.instance }}.
          description: "`mpsd status` names it. Run all jobs as one uid, or set multiUser."

      - alert: MpsdWorkloadOverLimit
        expr: mpsd_workload_over_limit == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.workload }} on {{ $labels.instance }} is over its share of memory."
          description: Its neighbours' allocations may fail. `mpsd evict` ends it safely.

      - alert: MpsdWorkloadEvicted
        expr: increase(mpsd_incidents_total{kind="eviction"}[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: mpsd on {{ $labels.instance }} has evicted a client.
          description: "`mpsd incidents` says whose, and why."

      # Against the limit that it was given. The second half is for nodes of the first release, which
      # has only today's limit, and so tells nothing while a client has an older one.
      - alert: MpsdClientNearMemoryLimit
        expr: >-
          mpsd_workload_memory_bytes / mpsd_workload_memory_limit_bytes > 0.95 <= 1
          or (
            mpsd_client_memory_bytes
            / ignoring (pid, command, pod_uid, container_id) group_left
            mpsd_resource_memory_limit_bytes > 0.95
            unless on (job, instance) mpsd_workload_clients
            unless on (job, instance, resource) mpsd_resource_clients_with_old_limits > 0
          )
        for: 15m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ or $labels.workload $labels.pid }} on {{ $labels.instance }} is near its memory limit.
          description: Its next allocation may fail. pinnedDeviceMemoryLimit raises the limit.
