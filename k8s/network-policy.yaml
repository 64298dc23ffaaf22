# Only owed's own pods, and KubeRay, can connect to a job's pods. It needs a network plug-in that enforces policies.
# Connections from the pods are not limited, since stores, hubs and hosted models differ from one cluster to the next.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: owed-jobs
  namespace: evals
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: owed
  policyTypes: [Ingress]
  ingress:
    # Ray's nodes talk to each other on many ports. Each job has a token of its own, which keeps the other jobs out.
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/managed-by: owed
    # KubeRay submits, watches and stops a job through Ray's dashboard. Narrow this to the namespace that it runs in.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              app.kubernetes.io/component: kuberay-operator
      ports:
        - port: 8265
