# docs/kubernetes.md explains these, and values.schema.json checks them.

# Pods, each with one Redis node and one voter. At least three, and best an odd number.
# An upgrade may change it by two at a time.
replicas: 3

# The name in metrics, alerts and on the Sentinel port. Default: NAMESPACE.FULLNAME.
masterName: ""
fullnameOverride: ""
clusterDomain: cluster.local

# HOST:PORT of a running master, which new pods copy instead of starting empty.
moveFrom: ""

image:
  # A placeholder: name the place that you pushed the image to.
  repository: standfast
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

standfast:
  # Keys of [[master]] in proxy.toml, for voters and observers alike. `quorum` defaults to a majority.
  master: {}
  logFormat: json
  logLevel: info
  resources:
    requests: { cpu: 50m, memory: 32Mi }

observer:
  workers: 1
  resources:
    requests: { cpu: 50m, memory: 32Mi }

redis:
  # Any image with a shell, and redis-server or valkey-server with its client, such as valkey/valkey.
  image:
    repository: redis
    tag: "8"
    pullPolicy: IfNotPresent
  appendonly: true
  # More lines for redis.conf. A change restarts the pods one by one.
  config: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }

# Without the two existing Secrets, the chart makes them with random passwords.
auth:
  # The Secret that apps' pods read, with the next two keys.
  existingSecret: ""
  # What apps log in with.
  redisPasswordKey: redis-password
  # What observers log in with. It can neither vote nor change a node's role.
  observerPasswordKey: observer-password
  # The Secret that only the nodes' pods read, with the next key.
  existingInternalSecret: ""
  # What voters, replicas and administrators log in with.
  internalPasswordKey: internal-password

tls:
  # A Secret with tls.crt, tls.key and ca.crt. Naming one turns TLS on between all pods.
  existingSecret: ""
  # The same for observers, with a certificate of their own. Default: FULLNAME-observer-tls.
  observerSecret: ""
  # The name by which all nodes are known in their certificate. Default: FULLNAME.NAMESPACE.svc.
  serverName: ""

persistence:
  # Without it, the data lasts only while one pod does.
  enabled: true
  size: 8Gi
  # Default: the cluster's.
  storageClass: ""

# The voters' own app ports, for apps that have no observer.
service:
  enabled: true
  type: ClusterIP
  annotations: {}

podDisruptionBudget:
  enabled: true

# The first three need the Prometheus Operator's resource types.
monitoring:
  # Scrapes the voters.
  serviceMonitor: false
  # Scrapes the observers, which carry the apps' traffic.
  podMonitor: false
  # The alerts and the dashboard cover every master, so one release is enough for each.
  alerts: false
  dashboard: false
  interval: 15s
  # What your Prometheus selects monitors and rules by.
  labels: {}
  # What your Grafana selects ConfigMaps by.
  dashboardLabels: { grafana_dashboard: "1" }

# A new pod has a new address. Until DNS caches have dropped the old one, other pods cannot reach
# it, so it is not ready sooner than this. Keep it at or above your cluster DNS's TTL.
readyAfterSeconds: 30
# The longest that a pod which is to stop goes on running while another is unready.
# It is added to terminationGracePeriodSeconds.
waitForOthersSeconds: 3600
# Enough for a switchover, which gets 20 s, and then for Redis to save its data.
terminationGracePeriodSeconds: 120

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
# "preferred" or "required": whether two pods may share a host. `affinity` replaces it.
antiAffinity: preferred
affinity: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
containerSecurityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
