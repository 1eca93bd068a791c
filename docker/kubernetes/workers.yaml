apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamdbn-worker
spec:
  replicas: 2 # up to the input's partition count
  selector:
    matchLabels: {app.kubernetes.io/name: streamdbn, app.kubernetes.io/component: worker}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamdbn, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8066"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: streamdbn
          args: [run, /config/config.yaml, --log-format, json]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          envFrom:
            - secretRef: {name: streamdbn} # STREAMDBN_HTTP_TOKEN, and any password for Kafka
          ports:
            - {name: http, containerPort: 8066}
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          # Not /ready, which fails on every worker at once in each rebalance.
          readinessProbe:
            httpGet: {path: /serving, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2560Mi} # for up to a million entities a worker: see Sizing in docs/operations.md
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: journal, mountPath: /var/tmp} # a cache of the journal topic, which may be lost
      volumes:
        - name: config
          configMap: {name: streamdbn}
        - name: journal
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: streamdbn
spec:
  selector: {app.kubernetes.io/name: streamdbn, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 8066, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamdbn-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: streamdbn, app.kubernetes.io/component: worker}
