# A KubeRay cluster: a CPU head, and T4 workers that scale from zero. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: hsiscale
spec:
  rayVersion: 2.61.0
  # KubeRay keeps the token in a Secret with the cluster's name.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 300, upscalingMode: Default}
  headGroupSpec:
    serviceType: ClusterIP
    # The head plans and publishes. It takes no tasks, so none can exhaust its memory.
    rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0, disable-usage-stats: "true"}
    template:
      spec:
        securityContext: &not_root {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
        containers:
          - name: head
            image: &image CHANGE-ME/hsiscale:1
            env:
              - {name: HSISCALE_MAX_GPUS, value: "8"} # the same as maxReplicas
            # AWS_REGION, any other AWS_* variables, and the webhook.
            envFrom: &settings
              - secretRef: {name: hsiscale-env}
            resources:
              requests: {cpu: "2", memory: 12Gi}
              limits: {memory: 12Gi}
            volumeMounts:
              - {name: config, mountPath: /etc/hsiscale, readOnly: true}
        volumes:
          - name: config
            configMap: {name: hsiscale-nightly}
  workerGroupSpecs:
    - groupName: t4
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *not_root
          nodeSelector:
            # On GKE: cloud.google.com/gke-accelerator: nvidia-tesla-t4
            node.kubernetes.io/instance-type: g4dn.2xlarge
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: *image
              envFrom: *settings
              resources:
                requests: {cpu: "6", memory: 26Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 26Gi, nvidia.com/gpu: "1"}
---
# Only the cluster's own pods, its clients and the operator may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hsiscale
spec:
  podSelector:
    matchLabels: {ray.io/cluster: hsiscale}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: hsiscale}
    - ports: [{port: 8265}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: hsiscale-client}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay-operator}
