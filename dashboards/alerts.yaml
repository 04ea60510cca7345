# The runbook in docs/metrics.md has an entry for each alert.
groups:
  - name: standfast
    rules:
      # A target that has never answered is known only by its job's name. Any other is remembered through the alert itself.
      - alert: StandfastProxyDown
        expr: >-
          up{job=~".*standfast.*"} == 0
          or up == 0 and on (job, instance) (max_over_time(standfast_build_info[1h]) or ALERTS{alertname="StandfastProxyDown"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          remedy: "Read its log. Exit status 2 is a bad configuration."

      - alert: StandfastRequestsHeld
        expr: >-
          max by (master, reason) (standfast_hold) == 1
          unless on (master) max by (master, job, instance) (standfast_hold) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Requests for {{ $labels.master }} are waiting: {{ $labels.reason }}."
          remedy: "Run standfast status, which gives the reason and the way out."

      - alert: StandfastProxyHolds
        expr: standfast_hold == 1 and on (master) max by (master, job, instance) (standfast_hold) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} holds its apps' requests for {{ $labels.master }}, while other proxies serve: {{ $labels.reason }}."
          remedy: "Run standfast status there, which gives the cause."

      - alert: StandfastRequestsRefused
        expr: sum by (master, code) (rate(standfast_requests_refused_total[1m])) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.master }} refuses apps' requests with {{ $labels.code }}."
          remedy: "Run standfast status, which gives the cause. OOM means maxmemory."

      - alert: StandfastAppsStalled
        expr: standfast_findings{kind="stalled"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Apps of {{ $labels.instance }} keep waiting for {{ $labels.master }}."
          remedy: "Run standfast clients there, and SLOWLOG GET on the master."

      - alert: StandfastProxyCutOff
        expr: standfast_majority_reachable == 0 and on (master) standfast_majority_reachable == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use the voters of {{ $labels.master }}, though other proxies can."
          remedy: "Run standfast status there, which tells the network from a password."

      - alert: StandfastNoMajority
        expr: max by (master) (standfast_majority_reachable) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Too few voters answer to fail {{ $labels.master }} over."
          remedy: "Start the missing voters. Run standfast forget for retired ones."

      - alert: StandfastVoterMissing
        expr: min by (master) (standfast_voters - standfast_voters_usable and standfast_voters > 0) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A voter of {{ $labels.master }} does not answer."
          remedy: "Start it, or run standfast forget."

      - alert: StandfastNoPromotableReplica
        expr: max by (master) (standfast_replicas_promotable) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.master }} could take over."
          remedy: "Run standfast status, which gives the reason for each replica."

      - alert: StandfastMasterAlone
        expr: max by (master) (standfast_findings{kind="master_alone"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.master }} acknowledges writes that no replica has."
          remedy: "Run standfast status, and mend or add a replica."

      - alert: StandfastNodeDown
        expr: max by (master, node) (standfast_node_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No proxy reaches {{ $labels.node }}."
          remedy: "Start it. If it is retired, run standfast forget."

      - alert: StandfastReplicaLagging
        expr: >-
          max by (master, node) (standfast_replica_lag_bytes) > 64 * 1024 * 1024
          or max by (master, node) (standfast_replica_lag_seconds) >= 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is seconds, or more than 64 MiB, behind."
          remedy: "Check its CPU, disk and network."

      - alert: StandfastReplicaCannotSync
        expr: max by (master, node) (standfast_replica_sync_failing) == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} cannot sync, so {{ $labels.master }} has one copy fewer."
          remedy: "Run standfast status for the likely cause, and read the log of the node."

      - alert: StandfastProxiesDisagree
        expr: max by (master) (standfast_config_epoch) != min by (master) (standfast_config_epoch)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A proxy has missed a failover of {{ $labels.master }}."
          remedy: "Mend the path from the proxy with the lowest config epoch to the voters."

      - alert: StandfastMasterChanged
        expr: max by (master) (increase(standfast_master_switches_total[10m])) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.master }} has a new master."
          remedy: "Run standfast events, and see that the old master came back as a replica."

      - alert: StandfastFailoversAborted
        expr: sum by (master) (increase(standfast_failovers_total{outcome="aborted"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A failover of {{ $labels.master }} was given up."
          remedy: "Run standfast events, which gives the reason."

      - alert: StandfastWritesInDoubt
        expr: sum by (master) (rate(standfast_requests_in_doubt_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Writes to {{ $labels.master }} keep ending in doubt."
          remedy: "Look for what kills Redis connections, or for slow replicas."

      - alert: StandfastLimitReached
        expr: sum by (master, limit) (rate(standfast_limits_reached_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Clients of {{ $labels.master }} keep reaching the limit on {{ $labels.limit }}."
          remedy: "Look the limit up in docs/limits.md."

      # Every kind of finding that has no alert of its own.
      - alert: StandfastMisconfigured
        expr: >-
          max by (master, kind) (standfast_findings{kind!~"no_master|cut_off|stalled|requests_refused|no_quorum|no_promotable_replica|master_alone|node_down|node_disk_fails|replica_cannot_sync|replica_lags|login_refused|certificate_.*|voter_down|state_not_saved|reload_refused|paused"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.master }} has a problem that standfast status explains: {{ $labels.kind }}."
          remedy: "Run standfast status, which gives the remedy."

      - alert: StandfastDiskFails
        expr: max by (master) (standfast_findings{kind="node_disk_fails"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "A node of {{ $labels.master }} cannot write to its disk, and answers MISCONF."
          remedy: "Free space in its data directory, and run BGSAVE there."

      - alert: StandfastCannotLogIn
        expr: max by (instance, master, kind) (standfast_findings{kind=~"login_refused|certificate_invalid"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "New connections from {{ $labels.instance }} for {{ $labels.master }} fail: {{ $labels.kind }}."
          remedy: "Run standfast status, which says whose password or certificate it is."

      - alert: StandfastCertificateExpires
        expr: >-
          min by (master) (standfast_certificate_expiry_seconds)
          and on (master) standfast_findings{kind="certificate_expires"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A certificate of {{ $labels.master }} expires in {{ $value | humanizeDuration }}."
          remedy: "Run standfast status, which names it, and renew it."

      - alert: StandfastPaused
        expr: max by (master) (standfast_paused_seconds) > 0
        labels: { severity: warning }
        annotations:
          summary: "Failovers of {{ $labels.master }} are paused."
          remedy: "Run standfast resume when the work is done."

      - alert: StandfastReloadRefused
        expr: standfast_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration."
          remedy: "Run standfast reload, which gives the cause."

      - alert: StandfastStateNotSaved
        expr: increase(standfast_state_write_errors_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its state, and so cannot vote."
          remedy: "Free space in state_dir, or correct its permissions."
