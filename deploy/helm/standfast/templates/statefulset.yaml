{{- $name := include "standfast.fullname" . }}
{{- $host := printf "$(POD_NAME).%s" (include "standfast.domain" .) }}
{{- $files := include "standfast.podFiles" . }}
{{- $settings := list .Chart.Version (omit .Values.AsMap "replicas") | toJson | sha256sum }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
  {{- $change := sub $.Values.replicas (.spec.replicas | default $.Values.replicas) }}
  {{- if or (gt $change 2) (lt $change -2) }}
    {{- fail (printf "replicas is %v now, and may change by two at a time, so that the pods which stay are a majority" .spec.replicas) }}
  {{- else if and $change (ne $settings (dig "annotations" "checksum/settings" "" .metadata)) }}
    {{- fail (printf "change replicas in an upgrade of its own, or pods would restart while the majority changes: first upgrade with replicas=%v" .spec.replicas) }}
  {{- end }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "standfast.metadata" (list . "") | nindent 2 }}
  annotations:
    checksum/settings: {{ quote $settings }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ int .Values.replicas }}
  # No pod is ready without the others. An update then waits only for the pods that it has already
  # replaced, so each pod's preStop hook waits for the rest.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "standfast.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "standfast.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $files)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A Service named standfast would otherwise set variables that begin with STANDFAST_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.terminationGracePeriodSeconds (include "standfast.waitForOthers" .) }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "topologySpreadConstraints" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "standfast.selector" . | fromYaml)) }}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- list $apart | toYaml | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- list (dict "weight" 100 "podAffinityTerm" $apart) | toYaml | nindent 12 }}
          {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      initContainers:
        - {{ include "standfast.proxyContainer" . | indent 10 | trim }}
            {{- include "standfast.nodePasswordsEnv" . | nindent 12 }}
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: STANDFAST_ANNOUNCE, value: {{ quote $host }} }
          ports:
            - { name: proxy, containerPort: 6378 }
            - { name: sentinel, containerPort: 26379 }
            - { name: admin, containerPort: 9379 }
          lifecycle:
            preStop:
              exec:
                command: [standfast, switchover, --from, "localhost:6379"]
          resources:
            {{- toYaml .Values.standfast.resources | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/standfast, subPath: standfast }
            # With subPath, an upgrade does not change the files under the old pods' hooks.
            - { name: config, mountPath: /etc/standfast/proxy.toml, subPath: proxy.toml }
            - { name: config, mountPath: /etc/standfast/live }
            {{- if .Values.tls.existingSecret }}
            - { name: tls, mountPath: /etc/standfast/tls }
            {{- end }}
      containers:
        - name: redis
          image: {{ printf "%s:%v" .Values.redis.image.repository (required "redis.image.tag is empty" .Values.redis.image.tag) | quote }}
          imagePullPolicy: {{ .Values.redis.image.pullPolicy }}
          securityContext:
            {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          command: [sh, /etc/standfast/start.sh]
          workingDir: /data
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: NODE, value: {{ quote $host }} }
            - { name: MASTER_NAME, value: {{ include "standfast.masterName" . | quote }} }
            - { name: WAIT_FOR_OTHERS_SECONDS, value: {{ include "standfast.waitForOthers" . | quote }} }
            {{- with .Values.moveFrom }}
            - { name: OLD_HOST, value: {{ regexReplaceAll `^\[|\]?:[0-9]+$` . "" | quote }} }
            - { name: OLD_PORT, value: {{ splitList ":" . | last | quote }} }
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - { name: TLS_DIR, value: /etc/standfast/tls }
            {{- end }}
            {{- include "standfast.passwordEnv" (list (include "standfast.secretName" .) "REDIS_PASSWORD" .Values.auth.redisPasswordKey) | nindent 12 }}
            {{- include "standfast.nodePasswordsEnv" . | nindent 12 }}
          ports:
            - { name: redis, containerPort: 6379 }
          # There is no liveness probe. Redis can be silent for minutes while it loads, and the
          # voters replace a master that hangs.
          readinessProbe:
            exec:
              command: [sh, /etc/standfast/ready.sh]
            initialDelaySeconds: {{ int .Values.readyAfterSeconds }}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sh, /etc/standfast/pre-stop.sh]
          resources:
            {{- toYaml .Values.redis.resources | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /data, subPath: redis }
            - { name: config, mountPath: /etc/standfast/live }
            {{- range $file, $_ := omit (fromYaml $files) "proxy.toml" }}
            - { name: config, mountPath: /etc/standfast/{{ $file }}, subPath: {{ $file }} }
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - { name: tls, mountPath: /etc/standfast/tls }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: { secretName: {{ quote . }} }
        {{- end }}
        {{- if not .Values.persistence.enabled }}
        - name: data
          emptyDir: {}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.persistence.size }} }
  {{- end }}
