# promtool test rules dashboards/alerts.test.yaml
#
# Each case shows an alert quiet through something harmless or brief, and then firing.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="j", instance="a"}', values: 1x4 0x200 }
      - { series: 'standfast_build_info{job="j", instance="a"}', values: 1x4 }
      - { series: 'up{job="other", instance="b"}', values: 0x205 }
    alert_rule_test:
      - { alertname: StandfastProxyDown, eval_time: 6m, exp_alerts: [] }
      - alertname: StandfastProxyDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: { job: j, instance: a, severity: warning }
            exp_annotations:
              summary: "a does not answer scrapes."
              remedy: "Read its log. Exit status 2 is a bad configuration."

  - interval: 1m
    input_series:
      - { series: 'standfast_hold{master="m", instance="a", reason="fenced"}', values: 0 0 1 0 0 1x10 }
    alert_rule_test:
      - { alertname: StandfastRequestsHeld, eval_time: 2m, exp_alerts: [] }
      - alertname: StandfastRequestsHeld
        eval_time: 7m
        exp_alerts:
          - exp_labels: { master: m, reason: fenced, severity: critical }
            exp_annotations:
              summary: "Requests for m are waiting: fenced."
              remedy: "Run standfast status, which gives the reason and the way out."

  - interval: 1m
    input_series:
      - { series: 'standfast_majority_reachable{master="m", instance="a"}', values: 1x4 0x10 }
    alert_rule_test:
      - { alertname: StandfastNoMajority, eval_time: 6m, exp_alerts: [] }
      - alertname: StandfastNoMajority
        eval_time: 8m
        exp_alerts:
          - exp_labels: { master: m, severity: critical }
            exp_annotations:
              summary: "Too few voters answer to fail m over."
              remedy: "Start the missing voters. Run standfast forget for retired ones."

  - interval: 1m
    input_series:
      - { series: 'standfast_findings{master="m", instance="a", kind="master_alone"}', values: 0x2 1x5 }
    alert_rule_test:
      - { alertname: StandfastMasterAlone, eval_time: 3m, exp_alerts: [] }
      - alertname: StandfastMasterAlone
        eval_time: 5m
        exp_alerts:
          - exp_labels: { master: m, severity: critical }
            exp_annotations:
              summary: "m acknowledges writes that no replica has."
              remedy: "Run standfast status, and mend or add a replica."

  - interval: 1m
    input_series:
      - { series: 'standfast_voters{master="m", instance="a"}', values: 3x20 }
      - { series: 'standfast_voters_usable{master="m", instance="a"}', values: 3 2x20 }
    alert_rule_test:
      - { alertname: StandfastVoterMissing, eval_time: 9m, exp_alerts: [] }
      - alertname: StandfastVoterMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { master: m, severity: warning }
            exp_annotations:
              summary: "A voter of m does not answer."
              remedy: "Start it, or run standfast forget."

  - interval: 1m
    input_series:
      - { series: 'standfast_replicas_promotable{master="m", instance="a"}', values: 1 0x20 }
    alert_rule_test:
      - { alertname: StandfastNoPromotableReplica, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastNoPromotableReplica
        eval_time: 7m
        exp_alerts:
          - exp_labels: { master: m, severity: critical }
            exp_annotations:
              summary: "No replica of m could take over."
              remedy: "Run standfast status, which gives the reason for each replica."

  - interval: 1m
    input_series:
      - { series: 'standfast_node_up{master="m", instance="a", node="n"}', values: 0x20 }
      - { series: 'standfast_node_up{master="m", instance="b", node="n"}', values: 1x7 0x12 }
    alert_rule_test:
      - { alertname: StandfastNodeDown, eval_time: 7m, exp_alerts: [] }
      - alertname: StandfastNodeDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: { master: m, node: "n", severity: warning }
            exp_annotations:
              summary: "No proxy reaches n."
              remedy: "Start it. If it is retired, run standfast forget."

  - interval: 1m
    input_series:
      - { series: 'standfast_replica_lag_bytes{master="m", instance="a", node="n"}', values: 1000x7 100000000x12 }
    alert_rule_test:
      - { alertname: StandfastReplicaLagging, eval_time: 7m, exp_alerts: [] }
      - alertname: StandfastReplicaLagging
        eval_time: 14m
        exp_alerts:
          - exp_labels: { master: m, node: "n", severity: warning }
            exp_annotations:
              summary: "n is seconds, or more than 64 MiB, behind."
              remedy: "Check its CPU, disk and network."

  - interval: 1m
    input_series:
      - { series: 'standfast_config_epoch{master="m", instance="a"}', values: 1x4 2x10 }
      - { series: 'standfast_config_epoch{master="m", instance="b"}', values: 1x15 }
    alert_rule_test:
      - { alertname: StandfastProxiesDisagree, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastProxiesDisagree
        eval_time: 8m
        exp_alerts:
          - exp_labels: { master: m, severity: critical }
            exp_annotations:
              summary: "A proxy has missed a failover of m."
              remedy: "Mend the path from the proxy with the lowest config epoch to the voters."

  - interval: 1m
    input_series:
      - { series: 'standfast_master_switches_total{master="m", instance="a"}', values: 0x4 1x10 }
    alert_rule_test:
      - { alertname: StandfastMasterChanged, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastMasterChanged
        eval_time: 6m
        exp_alerts:
          - exp_labels: { master: m, severity: info }
            exp_annotations:
              summary: "m has a new master."
              remedy: "Run standfast events, and see that the old master came back as a replica."

  - interval: 1m
    input_series:
      - { series: 'standfast_failovers_total{master="m", instance="a", outcome="aborted"}', values: 0x4 1x10 }
      - { series: 'standfast_failovers_total{master="m", instance="a", outcome="promoted"}', values: 0 1x14 }
    alert_rule_test:
      - { alertname: StandfastFailoversAborted, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastFailoversAborted
        eval_time: 6m
        exp_alerts:
          - exp_labels: { master: m, severity: warning }
            exp_annotations:
              summary: "A failover of m was given up."
              remedy: "Run standfast events, which gives the reason."

  - interval: 1m
    input_series:
      - { series: 'standfast_requests_in_doubt_total{master="m", instance="a"}', values: 0 6x8 6+5x10 }
    alert_rule_test:
      - { alertname: StandfastWritesInDoubt, eval_time: 7m, exp_alerts: [] }
      - alertname: StandfastWritesInDoubt
        eval_time: 18m
        exp_alerts:
          - exp_labels: { master: m, severity: warning }
            exp_annotations:
              summary: "Writes to m keep ending in doubt."
              remedy: "Look for what kills Redis connections, or for slow replicas."

  - interval: 1m
    input_series:
      - { series: 'standfast_limits_reached_total{master="m", instance="a", limit="clients"}', values: 0 6x8 6+5x10 }
    alert_rule_test:
      - { alertname: StandfastLimitReached, eval_time: 7m, exp_alerts: [] }
      - alertname: StandfastLimitReached
        eval_time: 18m
        exp_alerts:
          - exp_labels: { master: m, limit: clients, severity: warning }
            exp_annotations:
              summary: "Clients of m keep reaching the limit on clients."
              remedy: "Look the limit up in docs/limits.md."

  - interval: 1m
    input_series:
      - { series: 'standfast_config_last_reload_successful{instance="a"}', values: 1 0x20 }
    alert_rule_test:
      - { alertname: StandfastReloadRefused, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastReloadRefused
        eval_time: 7m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "a refused its new configuration."
              remedy: "Run standfast reload, which gives the cause."

  - interval: 1m
    input_series:
      - { series: 'standfast_state_write_errors_total{instance="a"}', values: 0x4 3x10 }
    alert_rule_test:
      - { alertname: StandfastStateNotSaved, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastStateNotSaved
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "a cannot write its state, and so cannot vote."
              remedy: "Free space in state_dir, or correct its permissions."

  - interval: 15s
    input_series:
      - { series: 'standfast_replica_sync_failing{master="m", instance="a", node="n"}', values: 0 1 0 0 1x10 }
    alert_rule_test:
      - { alertname: StandfastReplicaCannotSync, eval_time: 1m, exp_alerts: [] }
      - alertname: StandfastReplicaCannotSync
        eval_time: 2m
        exp_alerts:
          - exp_labels: { master: m, node: "n", severity: critical }
            exp_annotations:
              summary: "n cannot sync, so m has one copy fewer."
              remedy: "Run standfast status for the likely cause, and read the log of the node."

  - interval: 1m
    input_series:
      - { series: 'standfast_findings{master="m", instance="a", kind="no_config_file"}', values: 0x4 1x20 }
      - { series: 'standfast_findings{master="m", instance="a", kind="voter_down"}', values: 1x25 }
    alert_rule_test:
      - { alertname: StandfastMisconfigured, eval_time: 14m, exp_alerts: [] }
      - alertname: StandfastMisconfigured
        eval_time: 16m
        exp_alerts:
          - exp_labels: { master: m, kind: no_config_file, severity: warning }
            exp_annotations:
              summary: "m has a problem that standfast status explains: no_config_file."
              remedy: "Run standfast status, which gives the remedy."

  - interval: 1m
    input_series:
      - { series: 'standfast_findings{master="m", instance="a", kind="node_disk_fails"}', values: 0x4 1x5 }
    alert_rule_test:
      - { alertname: StandfastDiskFails, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastDiskFails
        eval_time: 5m
        exp_alerts:
          - exp_labels: { master: m, severity: critical }
            exp_annotations:
              summary: "A node of m cannot write to its disk, and answers MISCONF."
              remedy: "Free space in its data directory, and run BGSAVE there."

  - interval: 1m
    input_series:
      - { series: 'standfast_findings{master="m", instance="a", kind="login_refused"}', values: 0 1 0 0 0 1x5 }
    alert_rule_test:
      - { alertname: StandfastCannotLogIn, eval_time: 1m, exp_alerts: [] }
      - alertname: StandfastCannotLogIn
        eval_time: 7m
        exp_alerts:
          - exp_labels: { master: m, instance: a, kind: login_refused, severity: critical }
            exp_annotations:
              summary: "New connections from a for m fail: login_refused."
              remedy: "Run standfast status, which says whose password or certificate it is."

  - interval: 1m
    input_series:
      - { series: 'standfast_findings{master="m", instance="a", kind="certificate_expires"}', values: 0x4 1x20 }
      - { series: 'standfast_certificate_expiry_seconds{master="m", instance="a", subject="n"}', values: 7200x25 }
    alert_rule_test:
      - { alertname: StandfastCertificateExpires, eval_time: 14m, exp_alerts: [] }
      - alertname: StandfastCertificateExpires
        eval_time: 16m
        exp_alerts:
          - exp_labels: { master: m, severity: warning }
            exp_annotations:
              summary: "A certificate of m expires in 2h 0m 0s."
              remedy: "Run standfast status, which names it, and renew it."

  - interval: 1m
    input_series:
      - { series: 'standfast_paused_seconds{master="m", instance="a"}', values: 0x4 600-60x10 }
    alert_rule_test:
      - { alertname: StandfastPaused, eval_time: 4m, exp_alerts: [] }
      - alertname: StandfastPaused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { master: m, severity: warning }
            exp_annotations:
              summary: "Failovers of m are paused."
              remedy: "Run standfast resume when the work is done."

  - interval: 1m
    input_series:
      - { series: 'standfast_replica_lag_seconds{master="m", instance="a", node="n"}', values: 0 9 1 1 1 9x10 }
    alert_rule_test:
      - { alertname: StandfastReplicaLagging, eval_time: 6m, exp_alerts: [] }
      - alertname: StandfastReplicaLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: { master: m, node: n, severity: warning }
            exp_annotations:
              summary: "n is seconds, or more than 64 MiB, behind."
              remedy: "Check its CPU, disk and network."

  - interval: 1m
    input_series:
      - { series: 'up{job="standfast", instance="never-started"}', values: 0x200 }
    alert_rule_test:
      - { alertname: StandfastProxyDown, eval_time: 1m, exp_alerts: [] }
      - alertname: StandfastProxyDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: { job: standfast, instance: never-started, severity: warning }
            exp_annotations:
              summary: "never-started does not answer scrapes."
              remedy: "Read its log. Exit status 2 is a bad configuration."

  # One observer is cut off, and only the alerts about that proxy fire.
  - interval: 1m
    input_series:
      - { series: 'standfast_majority_reachable{master="m", instance="voter"}', values: 1x30 }
      - { series: 'standfast_majority_reachable{master="m", instance="observer"}', values: 1x4 0x25 }
      - { series: 'standfast_hold{master="m", instance="voter", reason="fenced"}', values: 0x30 }
      - { series: 'standfast_hold{master="m", instance="observer", reason="fenced"}', values: 0x4 1x25 }
      - { series: 'standfast_hold{master="m", instance="observer", reason="restarted"}', values: 0x30 }
      - { series: 'standfast_voters{master="m", instance="voter"}', values: 3x30 }
      - { series: 'standfast_voters{master="m", instance="observer"}', values: 3x30 }
      - { series: 'standfast_voters_usable{master="m", instance="voter"}', values: 3x30 }
      - { series: 'standfast_voters_usable{master="m", instance="observer"}', values: 3x4 0x25 }
    alert_rule_test:
      - { alertname: StandfastProxyCutOff, eval_time: 6m, exp_alerts: [] }
      - { alertname: StandfastNoMajority, eval_time: 20m, exp_alerts: [] }
      - { alertname: StandfastRequestsHeld, eval_time: 20m, exp_alerts: [] }
      - { alertname: StandfastVoterMissing, eval_time: 20m, exp_alerts: [] }
      - alertname: StandfastProxyCutOff
        eval_time: 20m
        exp_alerts:
          - exp_labels: { master: m, instance: observer, severity: warning }
            exp_annotations:
              summary: "observer cannot use the voters of m, though other proxies can."
              remedy: "Run standfast status there, which tells the network from a password."
      - alertname: StandfastProxyHolds
        eval_time: 20m
        exp_alerts:
          - exp_labels: { master: m, instance: observer, reason: fenced, severity: critical }
            exp_annotations:
              summary: "observer holds its apps' requests for m, while other proxies serve: fenced."
              remedy: "Run standfast status there, which gives the cause."

  - interval: 15s
    input_series:
      - { series: 'standfast_requests_refused_total{master="m", instance="a", code="OOM"}', values: 0 0 5x20 5+100x20 }
    alert_rule_test:
      - { alertname: StandfastRequestsRefused, eval_time: 3m, exp_alerts: [] }
      - alertname: StandfastRequestsRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: { master: m, code: OOM, severity: critical }
            exp_annotations:
              summary: "m refuses apps' requests with OOM."
              remedy: "Run standfast status, which gives the cause. OOM means maxmemory."

  - interval: 1m
    input_series:
      - { series: 'standfast_findings{master="m", instance="a", kind="stalled"}', values: 0 1 0 0 1x5 }
    alert_rule_test:
      - { alertname: StandfastAppsStalled, eval_time: 2m, exp_alerts: [] }
      - alertname: StandfastAppsStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { master: m, instance: a, kind: stalled, severity: warning }
            exp_annotations:
              summary: "Apps of a keep waiting for m."
              remedy: "Run standfast clients there, and SLOWLOG GET on the master."
