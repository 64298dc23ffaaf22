# All that `owed submit`, `status`, `logs`, `cancel` and `jobs` ask for. A job's own pods need no permission.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: owed-submitter
  namespace: evals
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: owed-submitter
  namespace: evals
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, get, list, delete]
  # To refuse a job that could never start. Whoever may create a RayJob can already mount any of these secrets.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [secrets, serviceaccounts, persistentvolumeclaims]
    verbs: [get]
  # To try a job's pods in a dry run, and hold them against this namespace's policy. A PodTemplate starts nothing.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # To say why a job waits, and to show what a job of an earlier release prints.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: owed-submitter
  namespace: evals
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: owed-submitter
subjects:
  # Add the users or groups who submit from their own machines, both here and below.
  - kind: ServiceAccount
    name: owed-submitter
    namespace: evals
---
# Quotas and priority classes belong to no namespace, so a Role can't allow reading them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: owed-submitter
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, workloadpriorityclasses]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: owed-submitter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: owed-submitter
subjects:
  - kind: ServiceAccount
    name: owed-submitter
    namespace: evals
