# What KubernetesPodOperator and the Spark operators need in the namespace where they make their objects. It is not
# applied with the rest: bind it to the account that their tasks run as, or that their connection names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: dagwind-operators}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [create, get, list, watch, delete]}
