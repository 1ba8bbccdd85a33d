# A Ray cluster on AWS: a CPU head, and T4 workers that scale from zero. See docs/deployment.md.
# Replace each CHANGE-ME, then: ray up cluster.yaml
cluster_name: hsiscale
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-1
  # No node has a public address, so run `ray up` from inside the VPC or over a VPN.
  use_internal_ips: true
  # Idle workers are terminated. Stopped ones would go on costing their disks.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/hsiscale.pem

docker:
  image: CHANGE-ME/hsiscale:1 # built from deploy/Dockerfile
  container_name: hsiscale
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_REGION=eu-west-1
    - --env HSISCALE_MAX_GPUS=8 # the same as max_workers

head_node_type: head
available_node_types:
  head:
    # The head plans and publishes. It takes no tasks, so none can exhaust its memory.
    resources: {CPU: 0}
    node_config:
      <<: &every_node
        # Ubuntu with Docker and the NVIDIA driver and container toolkit.
        ImageId: ami-CHANGE-ME
        KeyName: hsiscale
        # Without a group of ours, Ray makes one that opens SSH to every address.
        NetworkInterfaces:
          - DeviceIndex: 0
            SubnetId: subnet-CHANGE-ME
            Groups: [sg-CHANGE-ME]
            AssociatePublicIpAddress: false
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.xlarge
      # Without roles of ours, Ray makes one with full access to EC2 and S3.
      IamInstanceProfile: {Name: hsiscale-head}
  t4:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, "accelerator_type:T4": 1}
    node_config:
      <<: *every_node
      InstanceType: g4dn.2xlarge
      IamInstanceProfile: {Name: hsiscale-worker}

# The image holds everything. Left out, these would install a nightly build of Ray.
initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
