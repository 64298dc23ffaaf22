apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: owed-cpu
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: owed-gpu
spec:
  # With several kinds of GPU, make a flavor for each, and give it that kind's nodeLabels.
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: owed
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: evals
  preemption:
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, ephemeral-storage]
      flavors:
        - name: owed-cpu
          resources:
            - name: cpu
              nominalQuota: "64"
            - name: memory
              nominalQuota: 384Gi
            # Pods that download weights request disk, and Kueue admits no request for what a queue doesn't list.
            - name: ephemeral-storage
              nominalQuota: 2Ti
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: owed-gpu
          resources:
            - name: nvidia.com/gpu
              nominalQuota: "8"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: research
  namespace: evals
spec:
  clusterQueue: owed
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: owed-nightly
value: -100
description: Gives way to any other job, and resumes from its checkpoint afterwards.
