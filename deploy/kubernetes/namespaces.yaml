apiVersion: v1
kind: Namespace
metadata:
  name: dagwind
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# A task's author can shape its pod, and a pod can mount any Secret of its namespace. So tasks run apart from the
# servers' Secrets, and may not reach into their nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: dagwind-tasks
  labels: {pod-security.kubernetes.io/enforce: baseline}
