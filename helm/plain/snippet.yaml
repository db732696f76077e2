# Made by `make generate` from the chart in helm/opwatch.
# Values for a chart that takes extra containers. Rename the keys to those that it uses.
podLabels:
  opwatch/scrape: "true"
extraInitContainers:
  - name: opwatch
    image: "opwatch:0.1.0"
    imagePullPolicy: IfNotPresent
    restartPolicy: Always
    args:
      - serve
    env:
      - name: OPWATCH_LAST_SCRAPE_SECONDS
        value: "20"
      - name: OPWATCH_LISTEN
        value: ":9810"
      - name: OPWATCH_PASSTHROUGH
        value: "true"
      - name: OPWATCH_PATHS
        value: "/var/log/opwatch"
      - name: OPWATCH_PROFILE_MEMORY_BYTES
        value: "134217728"
      - name: OPWATCH_RECLAIM
        value: "true"
      - name: OPWATCH_STATE_DIR
        value: "/var/lib/opwatch"
    ports:
      - name: opwatch
        containerPort: 9810
    lifecycle:
      postStart:
        exec:
          # Reclaiming needs write access, whatever user the application runs as.
          command: [sh, -c, 'umask 0; touch -a "$0" || true', "/var/log/opwatch/verbose.log"]
    livenessProbe:
      httpGet:
        path: /healthz
        port: opwatch
        scheme: HTTP
      periodSeconds: 20
      timeoutSeconds: 10
      failureThreshold: 6
    resources:
      requests:
        cpu: "200m"
        memory: "256Mi"
      limits:
        cpu: "200m"
        memory: "256Mi"
    securityContext:
      runAsUser: 65532
      runAsGroup: 65532
      runAsNonRoot: true
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
      - name: opwatch-logs
        mountPath: "/var/log/opwatch"
      - name: opwatch-state
        mountPath: /var/lib/opwatch
      # Kubernetes adds the pod's API token to each container that has nothing mounted here.
      - name: opwatch-no-token
        mountPath: /var/run/secrets/kubernetes.io/serviceaccount
        readOnly: true
extraVolumes:
  - name: opwatch-logs
    emptyDir:
      sizeLimit: "2Gi"
  - name: opwatch-state
    emptyDir:
      sizeLimit: 256Mi
  - name: opwatch-no-token
    emptyDir:
      sizeLimit: 1Mi
extraVolumeMounts:
  - name: opwatch-logs
    mountPath: "/var/log/opwatch"
extraEnv:
  []
command:
  - sh
  - -c
  - '(umask 0; : >>"$0"); exec "$@" >>"$0"'
  - "/var/log/opwatch/verbose.log"
  - python
  - serve.py
