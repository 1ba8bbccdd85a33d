# The nightly run's config, which the head mounts, and the CronJob that submits it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hsiscale-nightly
data:
  nightly.yaml: |
    inbox: s3://CHANGE-ME/inbox
    model: s3://CHANGE-ME/model
    archive: s3://CHANGE-ME/archive
    device: cuda
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: hsiscale-nightly
spec:
  schedule: "0 22 * * *"
  timeZone: Etc/UTC
  # A Ray job outlives its submitter. The archive's own lock covers that case.
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      # A failed flight fails the job, and the next night tries it again.
      backoffLimit: 0
      template:
        metadata:
          labels: {app.kubernetes.io/name: hsiscale-client}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: submit
              image: CHANGE-ME/hsiscale:1
              env:
                - {name: RAY_API_SERVER_ADDRESS, value: "http://hsiscale-head-svc:8265"}
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: hsiscale, key: auth_token}
              # `ray job submit` also exits with 0 for a job that was stopped, so ask how it ended.
              command:
                - bash
                - -ec
                - |
                  ray job submit --submission-id "$HOSTNAME" -- \
                    python /app/jobs/nightly.py /etc/hsiscale/nightly.yaml
                  ray job status "$HOSTNAME" | grep "' succeeded"
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {memory: 512Mi}
