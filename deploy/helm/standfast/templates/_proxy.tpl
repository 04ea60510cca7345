{{/*
proxy.toml. Takes the root context and the role. JSON's strings and lists are TOML's too.
INTERNAL_PASSWORD is the proxy's own password, which for an observer is the observers'.
A voter's file does not depend on `replicas`, so that scaling restarts no pod: the members' file has the rest.
*/}}
{{- define "standfast.proxyToml" -}}
{{- $root := first . -}}
{{- $voter := eq (last .) "voter" -}}
{{- $values := $root.Values -}}
{{- $hosts := include "standfast.hosts" $root | splitList " " -}}
{{- $master := deepCopy $values.standfast.master -}}
{{- $cache := $master.cache -}}
{{- $_ := unset $master "cache" -}}
{{- if gt (int $master.quorum) (int $values.replicas) -}}
  {{- fail "standfast.master.quorum is more than replicas, so no failover could start" -}}
{{- end -}}
{{- if ge (int $master.min_acks) (int $values.replicas) -}}
  {{- fail "standfast.master.min_acks must be less than replicas, since one pod is the master" -}}
{{- end -}}
{{- if and $values.moveFrom $values.tls.existingSecret -}}
  {{- fail "moveFrom does not work with TLS" -}}
{{- end -}}
{{- if $voter -}}
state_dir = "/var/lib/standfast"

[sentinel]
listen = "[::]:26379"
{{- else -}}
workers = {{ int $values.observer.workers }}

[sentinel]
role = "observer"
username = "observer"
peers = {{ toJson $hosts }}
{{- end }}
password_env = "INTERNAL_PASSWORD"
previous_password_env = "INTERNAL_PASSWORD_EXTRA"
{{- if $voter }}

[[sentinel.user]]
name = "observer"
password_env = "OBSERVER_PASSWORD"
previous_password_env = "OBSERVER_PASSWORD_EXTRA"
{{- end }}
{{- if $values.tls.existingSecret }}

[sentinel.tls]
{{ include "standfast.tlsFiles" $root }}
{{- /* An observer's own port has a certificate without that name, so it checks each by its host. */}}
{{- if $voter }}
server_name = {{ include "standfast.serverName" $root | toJson }}
{{- end }}
{{- end }}

[admin]
listen = "[::]:9379"

[[master]]
name = {{ include "standfast.masterName" $root | toRawJson }}
listen = {{ ternary "[::]:6378" "127.0.0.1:6379" $voter | toJson }}
nodes = {{ prepend (slice $hosts 0 3) $values.moveFrom | compact | toJson }}
username = {{ ternary "standfast" "observer" $voter | toJson }}
password_env = "INTERNAL_PASSWORD"
{{- range $key, $value := $master }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- with $cache }}

[master.cache]
{{- range $key, $value := . }}
{{ $key }} = {{ toRawJson $value }}
{{- end }}
{{- end }}
{{- if $values.tls.existingSecret }}

[master.tls]
{{ include "standfast.tlsFiles" $root }}
server_name = {{ include "standfast.serverName" $root | toJson }}
{{- if $voter }}

[master.listen_tls]
cert_file = "tls/tls.crt"
key_file = "tls/tls.key"
{{- end }}
{{- end }}
{{- end }}

{{- define "standfast.tlsFiles" -}}
ca_file = "tls/ca.crt"
cert_file = "tls/tls.crt"
key_file = "tls/tls.key"
{{- end }}

{{/* What the containers of voters and observers share. It ends inside `env`. */}}
{{- define "standfast.proxyContainer" -}}
name: standfast
image: {{ include "standfast.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
# A native sidecar: it starts before the pod's other containers, and stops after them.
restartPolicy: Always
securityContext:
  {{- toYaml .Values.containerSecurityContext | nindent 2 }}
livenessProbe:
  httpGet: { path: /healthz, port: 9379 }
  timeoutSeconds: 5
readinessProbe:
  httpGet: { path: /readyz, port: 9379 }
  periodSeconds: 5
  timeoutSeconds: 5
env:
  - { name: STANDFAST_CONFIG, value: /etc/standfast/proxy.toml }
  - { name: STANDFAST_MEMBERS, value: /etc/standfast/live/members }
  - { name: STANDFAST_LOG_FORMAT, value: {{ .Values.standfast.logFormat }} }
  - { name: STANDFAST_LOG_LEVEL, value: {{ .Values.standfast.logLevel }} }
{{- end }}

{{/* What both containers of a node's pod are given. */}}
{{- define "standfast.nodePasswordsEnv" -}}
{{ include "standfast.passwordEnv" (list (include "standfast.internalSecretName" .) "INTERNAL_PASSWORD" .Values.auth.internalPasswordKey) }}
{{ include "standfast.observerPasswordEnv" (list . "OBSERVER_PASSWORD") }}
{{- end }}

{{/* Takes the root context and the variable. */}}
{{- define "standfast.observerPasswordEnv" -}}
{{ include "standfast.passwordEnv" (list (include "standfast.secretName" (first .)) (last .) (include "standfast.observerPasswordKey" (first .))) }}
{{- end }}

{{/*
A password, and the second one that is accepted during a change. Takes the Secret's name, the variable
and the Secret's key. A mounted Secret would change under a running pod, and its probes and hooks
would then log in with a password that their own pod does not know yet.
*/}}
{{- define "standfast.passwordEnv" -}}
{{- $secret := first . | quote -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: { name: {{ $secret }}, key: {{ last . | quote }} }
- name: {{ index . 1 }}_EXTRA
  valueFrom:
    secretKeyRef: { name: {{ $secret }}, key: "{{ last . }}-extra", optional: true }
{{- end }}
