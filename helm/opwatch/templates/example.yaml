{{- if and .Values.example.enabled (not .Values.print) }}
{{- $native := not (empty (include "opwatch.isNative" .)) }}
{{- $job := eq .Values.example.kind "Job" }}
{{- if and $job (not $native) }}{{ fail "a Job completes only with sidecar.native=true" }}{{ end }}
apiVersion: {{ ternary "batch/v1" "apps/v1" $job }}
kind: {{ .Values.example.kind }}
metadata:
  name: {{ include "opwatch.name" . }}-example
  labels: {{- include "opwatch.labels" . | nindent 4 }}
spec:
  {{- if not $job }}
  replicas: {{ .Values.example.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: opwatch
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "opwatch.labels" . | nindent 8 }}
        {{- include "opwatch.podLabels" . | nindent 8 }}
    spec:
      restartPolicy: {{ ternary "Never" "Always" $job }}
      automountServiceAccountToken: false
      {{- include "opwatch.podSpec" . | nindent 6 }}
      initContainers: {{- include (ternary "opwatch.sidecar" "opwatch.installer" $native) . | nindent 8 }}
      containers:
        - name: replay
          image: {{ include "opwatch.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            {{- include "opwatch.command" . | nindent 12 }}
            - python3
            - -m
            - sidecar.commands.demo.replay
          args: {{ toJson .Values.example.args }}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 100m, memory: 64Mi}
          securityContext:
            {{- if .Values.sidecar.runAsUser }}
            runAsUser: 1000
            {{- end }}
            {{- include "opwatch.securityContext" . | nindent 12 }}
          volumeMounts: {{- include "opwatch.volumeMounts" . | nindent 12 }}
        {{- if not $native }}
        {{- include "opwatch.sidecar" . | nindent 8 }}
        {{- end }}
      volumes: {{- include "opwatch.volumes" . | nindent 8 }}
{{- end }}
