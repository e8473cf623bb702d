# In a cluster that headroom reads from outside: an account with the role of rbac.yaml, and a token that never expires.
apiVersion: v1
kind: Namespace
metadata:
  name: headroom-reader
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: headroom, namespace: headroom-reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: headroom-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: headroom}
subjects:
  - {kind: ServiceAccount, name: headroom, namespace: headroom-reader}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: token
  namespace: headroom-reader
  annotations:
    kubernetes.io/service-account.name: headroom
