# A Ray cluster on AWS: a CPU head, and A10G workers that scale from zero. See docs/cluster.md.
#
# Deploy cluster/aws-account.yaml once. Then, from this folder:  ray up cluster.yaml
cluster_name: cachedsum    # the head may end only instances with this name; it is the stack's ClusterName
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1            # the stack's region
  cache_stopped_nodes: false   # terminate, so that no disk outlives its node

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {CPU: 0}    # only the driver runs here
    node_config:
      InstanceType: m6i.2xlarge    # on demand, as losing the head ends the job
      IamInstanceProfile: {Name: cachedsum-head}
      # The stack's template gives the image and the security group, and with that the network.
      LaunchTemplate: {LaunchTemplateName: cachedsum, Version: $Latest}
      MetadataOptions: {HttpTokens: required, HttpEndpoint: enabled}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      # A reclaimed worker costs only its work in flight. Delete this line for on-demand workers.
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: cachedsum-worker}
      LaunchTemplate: {LaunchTemplateName: cachedsum, Version: $Latest}
      MetadataOptions: {HttpTokens: required, HttpEndpoint: enabled}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

# The source alone, and not the folder around it, which may hold data.
file_mounts:
  ~/cachedsum/pyproject.toml: pyproject.toml
  ~/cachedsum/README.md: README.md
  ~/cachedsum/cachedsum: cachedsum
  ~/cachedsum/analysis: analysis
  ~/cachedsum/sweeps: sweeps
rsync_exclude: [__pycache__, "*.parquet", "*.npz", "*.csv", "*.gz"]
rsync_filter: [.gitignore]
# Workers install exactly the versions that the head has, however much later they start.
cluster_synced_files: [~/pins.txt]

# Every list is spelt out, because Ray's defaults install a nightly build and open the dashboard to the network.
initialization_commands: []
setup_commands:
  - cloud-init status --wait || true
  - sudo apt-get -qq -o DPkg::Lock::Timeout=600 update && sudo apt-get -qq -o DPkg::Lock::Timeout=600 install python3-venv
  # The image's Python is too old. With one release of uv, every node gets the same release of Python, as Ray demands.
  - /usr/bin/python3 -m venv ~/uv && ~/uv/bin/pip install -q uv==0.14.1
  - ~/uv/bin/uv venv -q --seed --allow-existing --managed-python --python 3.14 ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands:
  - ~/venv/bin/pip install -q torch==2.16.0 "$HOME/cachedsum[aces]"
  - ~/venv/bin/pip freeze --exclude cachedsum > ~/pins.txt
worker_setup_commands:
  - ~/venv/bin/pip install -q -r ~/pins.txt "$HOME/cachedsum[aces]"
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=disabled HF_HUB_DISABLE_TELEMETRY=1
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; HF_HUB_DISABLE_TELEMETRY=1 RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
