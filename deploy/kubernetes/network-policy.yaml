# For a namespace whose pods may not remove their own network, as under Pod Security `baseline`.
# reeval tests these policies in every pod, and starts no agent where they are not enforced.
#
#   kubectl apply -n reeval-sandboxes -f network-policy.yaml
#
# Policies add up: no other policy that selects a sandbox may allow it anything, not even DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reeval-deny-all
spec:
  podSelector:
    matchLabels:
      ai.reeval.network: none
  policyTypes: [Ingress, Egress]
---
# The test's two pods, which run nothing but reeval's guest. Anything may reach them, so that
# only the policy above can be what stops a sandbox.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reeval-probe
spec:
  podSelector:
    matchLabels:
      ai.reeval.network: probe
  policyTypes: [Ingress, Egress]
  ingress: [{}]
  egress:
    - to:
        - podSelector:
            matchLabels:
              ai.reeval.network: probe
