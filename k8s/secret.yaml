# Each key of a secret in `kubernetes.secrets` becomes an environment variable of the job.
# This one has a name of its own, so that applying k8s/ never overwrites the real one. Create that with:
#   kubectl -n evals create secret generic s3-credentials --from-env-file=FILE
apiVersion: v1
kind: Secret
metadata:
  name: s3-credentials-example
  namespace: evals
stringData:
  AWS_ACCESS_KEY_ID: replace-me
  AWS_SECRET_ACCESS_KEY: replace-me
