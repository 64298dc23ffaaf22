# kubectl apply -k k8s. It needs KubeRay and Kueue; docs/kubernetes.md says what to edit first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# There is no `namespace:` here, since kustomize would also give it to Kueue's cluster-wide objects.
resources:
  - namespace.yaml
  - rbac.yaml
  - kueue.yaml
  - network-policy.yaml
  - secret.yaml
  - cleanup.yaml
  - nightly.yaml
configMapGenerator:
  - name: nightly-sweep
    namespace: evals
    files:
      - nightly/nightly.toml
