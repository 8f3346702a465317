# A namespace for sandboxes, and the least that a runner needs in it. Bind the role to whoever runs
# reeval:
#
#   kubectl apply -f rbac.yaml
#   kubectl create rolebinding me -n reeval-sandboxes --role=reeval-runner --user=<name>
#
# Keep nothing else in this namespace: whoever can create a pod in it can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: reeval-sandboxes
  labels:
    # A pod's first container needs NET_ADMIN to take the network away. Where the cluster enforces
    # NetworkPolicies, `baseline` works too, with network-policy.yaml.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reeval-runner
  namespace: reeval-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
  # The guest's stream. Kubernetes checks `get` for a WebSocket, and from 1.35 `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Only under `baseline`.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
