# A Ray cluster on your own machines, which need no internet. See docs/on-premises.md.
#
# Fill in the addresses, the user and the key, and build offline/. Then:  ray up cluster/on-premises.yaml
cluster_name: cachedsum
auth_mode: token

provider:
  type: local
  head_ip: 10.0.0.10
  worker_ips: [10.0.0.11, 10.0.0.12]

auth:
  ssh_user: cachedsum                 # an account for this alone: `ray stop` ends all of its Ray processes
  ssh_private_key: ~/.ssh/cachedsum   # a key for this alone: it is copied to the head, which sets up the workers

# Wheels, model weights and the nodes' environment variables go to the head, and from there to the workers.
file_mounts:
  ~/offline: offline

setup_commands:
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install -q --no-index ~/offline/wheels/*.whl
  - ~/venv/bin/pip install -q --no-index --no-deps --force-reinstall ~/offline/wheels/cachedsum-*.whl
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - >-
    echo 'export HF_HOME=~/offline/huggingface HF_HUB_OFFLINE=1 AWS_EC2_METADATA_DISABLED=true
    RAY_USAGE_STATS_REPORT_URL=disabled RAY_worker_niceness=0;
    [ ! -f ~/offline/environment ] || source ~/offline/environment' > ~/node.sh
head_start_ray_commands:
  - ray stop
  # Delete --num-cpus=0 to have the head do work too.
  # Autoscaler v2 counts the head among the workers, and would leave the last machine unused.
  - >-
    source ~/node.sh; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - source ~/node.sh; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
