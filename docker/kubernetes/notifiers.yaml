apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamdbn-notifier
spec:
  replicas: 2 # one delivers, and the other stands by
  selector:
    matchLabels: {app.kubernetes.io/name: streamdbn, app.kubernetes.io/component: notifier}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamdbn, app.kubernetes.io/component: notifier}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8066"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: notifier
          image: streamdbn
          args: [notify, /config/config.yaml, --log-format, json]
          envFrom:
            - secretRef: {name: streamdbn-notifier, optional: true} # any password for Kafka, and the receivers' secrets
          ports:
            - {name: http, containerPort: 8066}
          startupProbe:
            httpGet: {path: /metrics, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: streamdbn}
