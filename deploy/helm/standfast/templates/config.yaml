apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "standfast.metadata" (list . "") | nindent 2 }}
data:
  {{- include "standfast.podFiles" . | nindent 2 }}
  members: {{ include "standfast.members" . | quote }}
