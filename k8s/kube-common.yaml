# What every example needs.
apiVersion: v1
kind: Namespace
metadata:
  name: grainline
  labels:
    app.kubernetes.io/component: common
---
# It is empty so that no secret is published. Pods wait until it has a `token` and a `monitor-token`;
# docs/deployment.md has the command.
apiVersion: v1
kind: Secret
metadata:
  name: grainline-token
  labels:
    app.kubernetes.io/component: common
type: Opaque
---
# Only Grainline's pods may reach each other. 7450 is for libfabric's tcp provider; RDMA bypasses network policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: replication
  labels:
    app.kubernetes.io/component: common
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: grainline}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: grainline}
      ports:
        - {port: 7440}
        - {port: 7450}
---
# Ranks choose their links' ports themselves.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: collective
  labels:
    app.kubernetes.io/component: collective
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: collective}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/instance: collective}
