# nerdist on AWS: a CPU head, and GPU workers that exist only while there is work. See docs/cluster.md.
# Replace the three values that start with FILL_IN. Then, from this directory:
#
#   ray up cluster.yaml
#   ray submit cluster.yaml tune/conll.py
#   ray down cluster.yaml
cluster_name: nerdist
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2  # the image, the security group and the file system must be in it
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # so that nothing trains here
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with NVIDIA's driver 580 or newer, such as AWS's Deep Learning Base GPU AMI.
      ImageId: &image FILL_IN_IMAGE_ID
      # A group that admits SSH from your address, everything from its own members, and nothing else.
      SecurityGroupIds: [&group FILL_IN_SECURITY_GROUP_ID]
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}  # keep in step with the instance type
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      SecurityGroupIds: [*group]
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}

# Not the whole checkout: Ray reads every file of a mount to hash it, even those that rsync excludes.
file_mounts:
  ~/src/nerdist/nerdist: ./nerdist
  ~/src/nerdist/pyproject.toml: ./pyproject.toml
  ~/src/nerdist/README.md: ./README.md
  ~/data: ./data
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - sudo apt-get update -q && sudo apt-get -o DPkg::Lock::Timeout=600 install -qy gcc libc6-dev nfs-common python3-venv tmux
  - |
    cat > ~/.nerdist.env <<'END'
    export PATH="$HOME/nerdist-venv/bin:$PATH"
    export NERDIST_STORAGE=/mnt/nerdist
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
    export MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=1 MLFLOW_MODEL_CATALOG_URI=
    END
  # First in ~/.bashrc, which may return early, and last, as it may put another Python on the PATH.
  - |
    touch ~/.bashrc
    grep -qF .nerdist.env ~/.bashrc ||
      printf '%s\n' '. ~/.nerdist.env' "$(cat ~/.bashrc)" '. ~/.nerdist.env' > ~/.bashrc
  # uv downloads Python 3.14 where there is none. The versions are exact, because Ray refuses a node that joins later
  # with another release of Python or Ray.
  - |
    python3 -m venv ~/nerdist-uv && ~/nerdist-uv/bin/pip install -q uv==0.14.0 &&
      ~/nerdist-uv/bin/uv venv -q --allow-existing --seed --python 3.14 ~/nerdist-venv &&
      ~/nerdist-venv/bin/pip install -q torch==2.16.0 'ray[default]==2.61.0' "$HOME/src/nerdist[transformers,search,s3]"

head_start_ray_commands:
  # An EFS file system with mount targets in the security group above: fs-....efs.REGION.amazonaws.com.
  # It holds checkpoints, models and MLflow's store. Workers have no need of it.
  - |
    mountpoint -q "$NERDIST_STORAGE" || {
      sudo mkdir -p "$NERDIST_STORAGE" &&
      sudo mount -t nfs4 -o nfsvers=4.1,hard,timeo=600,noresvport FILL_IN_EFS_DNS_NAME:/ "$NERDIST_STORAGE" &&
      sudo chown "$USER" "$NERDIST_STORAGE"
    }
  # MLflow has no login, so it listens on loopback only. The lock keeps it to one server.
  - |
    mkdir -p "$NERDIST_STORAGE" || exit
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid -f nohup flock -n ~/.nerdist-mlflow.lock \
      mlflow server --host 127.0.0.1 --port 5000 --workers 1 \
      --backend-store-uri "sqlite:///$NERDIST_STORAGE/mlflow.db" \
      --artifacts-destination "$NERDIST_STORAGE/artifacts" >> ~/mlflow.log 2>&1 < /dev/null
    curl -fs --noproxy '*' --retry 120 --retry-delay 1 --retry-connrefused "$MLFLOW_TRACKING_URI/health" ||
      { tail ~/mlflow.log; exit 1; }
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
