apiVersion: apps/v1
kind: Deployment
metadata: {name: server, namespace: dagwind}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: server}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: server}
      containers:
        - name: server
          image: dagwind
          args: [serve, --slots, "0", --log-format, json]
          envFrom:
            # DAGWIND_DATABASE_URL, DAGWIND_SECRET_KEY and DAGWIND_ADMIN_PASSWORD
            - secretRef: {name: server}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 50051}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
          # It does not depend on the database, whose outage a restart would not mend.
          livenessProbe:
            httpGet: {path: /api/v1/version, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/dagwind}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: server, namespace: dagwind}
spec:
  selector: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: server, namespace: dagwind}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: server}
