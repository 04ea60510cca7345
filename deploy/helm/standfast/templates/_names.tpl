{{/* Short enough for the suffixes that Services and the StatefulSet controller add. */}}
{{- define "standfast.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-standfast" .Release.Name) (contains "standfast" .Release.Name) -}}
{{- .Values.fullnameOverride | default ($name | replace "." "-" | trunc 50 | trimAll "-") -}}
{{- end }}

{{- define "standfast.masterName" -}}
{{- .Values.masterName | default (printf "%s.%s" .Release.Namespace (include "standfast.fullname" .)) -}}
{{- end }}

{{- define "standfast.secretName" -}}
{{- .Values.auth.existingSecret | default (include "standfast.fullname" .) -}}
{{- end }}

{{- define "standfast.internalSecretName" -}}
{{- .Values.auth.existingInternalSecret | default (printf "%s-internal" (include "standfast.fullname" .)) -}}
{{- end }}

{{/* `helm upgrade --reuse-values` does not fill in a value that the release lacks. */}}
{{- define "standfast.observerPasswordKey" -}}
{{- .Values.auth.observerPasswordKey | default "observer-password" -}}
{{- end }}

{{- define "standfast.waitForOthers" -}}
{{- dig "waitForOthersSeconds" 3600 .Values.AsMap | int -}}
{{- end }}

{{- define "standfast.observerTlsSecretName" -}}
{{- $name := .Values.tls.observerSecret | default (printf "%s-observer-tls" (include "standfast.fullname" .)) -}}
{{- if eq $name .Values.tls.existingSecret -}}
  {{- fail "tls.observerSecret must not be tls.existingSecret, whose key lets its holder pose as a voter" -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "standfast.serverName" -}}
{{- .Values.tls.serverName | default (printf "%s.%s.svc" (include "standfast.fullname" .) .Release.Namespace) -}}
{{- end }}

{{/* A pod's name and this make its host name, which outlives its address. */}}
{{- define "standfast.domain" -}}
{{ include "standfast.fullname" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Every pod's host name, with spaces between. */}}
{{- define "standfast.hosts" -}}
{{- range $ordinal := until (int .Values.replicas) -}}
{{ if $ordinal }} {{ end }}{{ include "standfast.fullname" $ }}-{{ $ordinal }}.{{ include "standfast.domain" $ }}
{{- end -}}
{{- end }}

{{/* The file that running pods follow. */}}
{{- define "standfast.members" -}}
{{ include "standfast.hosts" . | replace " " "\n" }}
{{ end }}

{{- define "standfast.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "standfast.selector" -}}
app.kubernetes.io/name: standfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "standfast.labels" -}}
{{ include "standfast.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the root context, a suffix for the name and, if any, more labels. */}}
{{- define "standfast.metadata" -}}
{{- $root := first . -}}
name: {{ include "standfast.fullname" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "standfast.labels" $root | fromYaml) (slice . 2 | first | default dict) | toYaml | nindent 2 }}
{{- end }}
