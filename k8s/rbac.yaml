# All that `owed submit`, `status`, `logs` and `cancel` ask for. A job's own pods need no permission.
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
    verbs: [create, get, delete]
  # To refuse a job that could never start. Whoever may create a RayJob can already mount any of these secrets.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets, serviceaccounts, persistentvolumeclaims]
    verbs: [get]
  # To say why a job waits, and to show what it prints.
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
  # Add the users or groups who submit from their own machines.
  - kind: ServiceAccount
    name: owed-submitter
    namespace: evals
