# Trains once, on two T4 workers of the cluster in cluster.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hsiscale-train
spec:
  clusterSelector: {ray.io/cluster: hsiscale}
  # The operator submits it, so no pod of its own needs the token.
  submissionMode: HTTPMode
  entrypoint: >-
    python /app/jobs/train.py s3://CHANGE-ME/cubes --model s3://CHANGE-ME/model
    --device cuda --workers 2
