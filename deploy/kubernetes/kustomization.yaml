apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, server.yaml, pod-worker.yaml]
images:
  - name: dagwind
    newName: registry.example.com/dagwind
    newTag: "0.1.0"
# The pods of tasks run the worker's own image.
replacements:
  - source: {kind: StatefulSet, name: pod-worker, fieldPath: spec.template.spec.containers.0.image}
    targets:
      - select: {kind: StatefulSet, name: pod-worker}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=DAGWIND_POD_IMAGE].value"]
