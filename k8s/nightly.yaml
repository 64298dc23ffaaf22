# Plans nightly/nightly.toml against the store each night. If nothing is owed, it creates no job and takes no GPU.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: owed-nightly
  namespace: evals
spec:
  schedule: "0 2 * * *"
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
            - name: submit
              image: registry.example.com/owed:0.1
              # Last night's job keeps its place in the queue, unless the sweep has changed since.
              command: [owed, submit, /sweep/nightly.toml, --replace]
              envFrom:
                - secretRef:
                    name: s3-credentials
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: sweep
                  mountPath: /sweep
                  readOnly: true
          volumes:
            - name: sweep
              configMap:
                name: nightly-sweep
