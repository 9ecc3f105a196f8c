# ray up cluster/aws.yaml: a CPU head, and up to 8 spot GPU workers.
cluster_name: distrec
auth_mode: token  # `ray up` makes ~/.ray/auth_token here, and copies it to the nodes
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: distrec  # your build of cluster/Dockerfile, where the nodes can pull it
  container_name: distrec
  worker_run_options: [--gpus=all]
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver, and no workers
    node_config:
      InstanceType: m6i.xlarge
      # AWS's Deep Learning Base image has Docker, and the driver of 580 or later that torch needs.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: ray-autoscaler-v1}  # the head's role, which can reach S3
      BlockDeviceMappings: *disk
setup_commands: []  # the image has everything
head_setup_commands: []
