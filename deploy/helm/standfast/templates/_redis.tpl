{{/* The part of redis.conf that all nodes share. start.sh adds the logins and the role. */}}
{{- define "standfast.redisConf" -}}
{{- $managed := `(?im)^[ \t]*(port|tls-port|bind|dir|daemonize|replicaof|slaveof|requirepass|aclfile|(master|primary)(auth|user)|(replica|slave)-announce-(ip|port)|cluster-enabled|user[ \t]+(default|standfast|standfast-admin|observer|replication))[ \t]` -}}
{{- with regexFind $managed .Values.redis.config -}}
  {{- fail (printf "redis.config may not have %q: the chart decides that" (trim .)) -}}
{{- end -}}
dir /data
appendonly {{ ternary "yes" "no" .Values.redis.appendonly }}
{{- if .Values.tls.existingSecret }}
port 0
tls-port 6379
tls-replication yes
tls-ca-cert-file /etc/standfast/tls/ca.crt
tls-cert-file /etc/standfast/tls/tls.crt
tls-key-file /etc/standfast/tls/tls.key
{{- end }}
{{ .Values.redis.config }}
{{- end }}

{{/* Every file that the pods mount, by name. */}}
{{- define "standfast.podFiles" -}}
{{- $files := (.Files.Glob "files/redis/*").AsConfig | fromYaml -}}
{{- $_ := set $files "redis.conf" (printf "%s\n" (include "standfast.redisConf" .)) -}}
{{- $_ := set $files "proxy.toml" (printf "%s\n" (include "standfast.proxyToml" (list . "voter"))) -}}
{{- toYaml $files -}}
{{- end }}
