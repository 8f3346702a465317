# What job.yaml needs, beside rbac.yaml. Runners hold keys, so they have a namespace of their own, in
# which their account may do nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: reeval-runners
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: runner
  namespace: reeval-runners
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reeval-runners
  namespace: reeval-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reeval-runner
subjects:
  - kind: ServiceAccount
    name: runner
    namespace: reeval-runners
---
# Set storageClassName if the default class cannot be shared between nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
  namespace: reeval-runners
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 50Gi
