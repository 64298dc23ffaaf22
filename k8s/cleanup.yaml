# Deletes the jobs that ended more than `kubernetes.keep` ago. Each `owed submit` that creates a job does so too.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: owed-cleanup
  namespace: evals
spec:
  schedule: "30 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3600
      template:
        spec:
          serviceAccountName: owed-submitter
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: prune
              image: registry.example.com/owed:0.1
              command: [owed, jobs, --prune]
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
