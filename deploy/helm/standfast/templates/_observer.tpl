{{/* What an app's Deployment, StatefulSet or Job gains. It is also a strategic merge patch. */}}
{{- define "standfast.observerPatch" -}}
spec:
  template:
    metadata:
      labels:
        standfast-observer: {{ include "standfast.fullname" . | quote }}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      initContainers:
        - {{ include "standfast.proxyContainer" . | indent 10 | trim }}
            {{- include "standfast.observerPasswordEnv" (list . "INTERNAL_PASSWORD") | nindent 12 }}
          ports:
            - { name: standfast-admin, containerPort: 9379 }
          # The app starts once there is a master to serve.
          startupProbe:
            httpGet: { path: /readyz, port: 9379 }
            periodSeconds: 1
            failureThreshold: 300
          resources:
            {{- toYaml .Values.observer.resources | nindent 12 }}
          volumeMounts:
            - { name: standfast-config, mountPath: /etc/standfast/proxy.toml, subPath: observer.toml }
            - { name: standfast-config, mountPath: /etc/standfast/live }
            {{- if .Values.tls.existingSecret }}
            - { name: standfast-tls, mountPath: /etc/standfast/tls }
            {{- end }}
      volumes:
        - name: standfast-config
          configMap: { name: {{ include "standfast.fullname" . }}-observer }
        {{- if .Values.tls.existingSecret }}
        - name: standfast-tls
          secret: { secretName: {{ include "standfast.observerTlsSecretName" . | quote }} }
        {{- end }}
{{- end }}
