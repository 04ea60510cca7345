{{- /* Apps' pods read the first Secret, so nothing in it may be enough to vote or to change a role. */}}
{{- $auth := .Values.auth }}
{{- $name := include "standfast.secretName" . }}
{{- $internalName := include "standfast.internalSecretName" . }}
{{- $observerKey := include "standfast.observerPasswordKey" . }}
{{- if lt (list $auth.redisPasswordKey $observerKey $auth.internalPasswordKey | uniq | len) 3 }}
  {{- fail "auth.redisPasswordKey, auth.observerPasswordKey and auth.internalPasswordKey must differ" }}
{{- end }}
{{- if and $auth.existingSecret (not $auth.existingInternalSecret) }}
  {{- fail (printf "auth.existingSecret needs auth.existingInternalSecret too: a second Secret, which no app reads, with the key %s. The first needs the keys %s and %s." $auth.internalPasswordKey $auth.redisPasswordKey $observerKey) }}
{{- end }}
{{- if eq $name $internalName }}
  {{- fail "auth.existingInternalSecret must not be the Secret that apps read" }}
{{- end }}

{{- /* An upgrade keeps what the Secrets have now, also what an operator has put there. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not $auth.existingSecret }}
{{- range list $auth.redisPasswordKey $observerKey }}
  {{- $_ := set $data . (get $data . | default (randAlphaNum 32 | b64enc)) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "standfast.metadata" (list . "") | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- if not $auth.existingInternalSecret }}
{{- $key := $auth.internalPasswordKey }}
{{- /* Where the first Secret still has this password, running pods use it, and a new one would lock them out. */}}
{{- $internal := (lookup "v1" "Secret" .Release.Namespace $internalName).data | default (pick $data $key (printf "%s-extra" $key)) }}
{{- $_ := set $internal $key (get $internal $key | default (randAlphaNum 32 | b64enc)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "standfast.metadata" (list . "-internal") | nindent 2 }}
data:
  {{- toYaml $internal | nindent 2 }}
{{- end }}
