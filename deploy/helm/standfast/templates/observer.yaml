{{- $name := printf "%s-observer" (include "standfast.fullname" .) }}
{{- $data := dict "observer.toml" (printf "%s\n" (include "standfast.proxyToml" (list . "observer"))) "members" (include "standfast.members" .) "patch" (printf "%s\n" (include "standfast.observerPatch" .)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "standfast.metadata" (list . "-observer") | nindent 2 }}
data:
  {{- /* An upgrade removes no key, because the manifests of running apps may still mount it. */}}
  {{- merge $data ((lookup "v1" "ConfigMap" .Release.Namespace $name).data | default dict) | toYaml | nindent 2 }}
