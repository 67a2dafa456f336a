apiVersion: v1
kind: ServiceAccount
metadata: {name: pod-worker, namespace: dagwind}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pod-worker, namespace: dagwind-tasks}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pod-worker, namespace: dagwind-tasks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-worker}
subjects:
  - {kind: ServiceAccount, name: pod-worker, namespace: dagwind}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: pod-template, namespace: dagwind}
data:
  pod.yaml: |
    metadata:
      namespace: dagwind-tasks
    spec:
      enableServiceLinks: false
      containers:
        - name: base
          env:
            - {name: DAGWIND_PYTHON, value: /opt/python/bin/python}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
---
# A StatefulSet gives a restarted worker its former name, and so its pods.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pod-worker, namespace: dagwind}
spec:
  replicas: 1
  serviceName: pod-worker
  selector:
    matchLabels: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: pod-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dagwind, app.kubernetes.io/component: pod-worker}
    spec:
      serviceAccountName: pod-worker
      enableServiceLinks: false
      # Its successor adopts the running pods, so nothing is gained by waiting for them.
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: dagwind
          args: [worker, --kubernetes, --slots, "64", --log-format, json]
          env:
            - {name: DAGWIND_GRPC_URL, value: "http://server.dagwind:50051"}
            - {name: DAGWIND_POD_IMAGE, value: dagwind}
            - {name: DAGWIND_POD_TEMPLATE, value: /etc/dagwind/pod.yaml}
            - name: DAGWIND_TOKEN
              valueFrom:
                secretKeyRef: {name: worker, key: token}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: template, mountPath: /etc/dagwind, readOnly: true}
            - {name: home, mountPath: /var/lib/dagwind}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: template, configMap: {name: pod-template}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
