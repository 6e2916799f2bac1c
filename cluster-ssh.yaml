# nerdist on your own machines, all of which train. See docs/cluster.md.
# Each needs sshd, rsync, curl, gcc, and a python3 with venv. Where Python 3.14 is installed, it must have its headers
# and be the same release on all. A GPU needs NVIDIA's driver 580 or newer, and compute capability 7.5 or higher.
# `ray up` and `ray down` stop any other Ray that the SSH user runs on them.
# Replace the four values that start with FILL_IN. Then, from this directory:
#
#   ray up cluster-ssh.yaml
#   ray submit cluster-ssh.yaml tune/conll.py
#   ray down cluster-ssh.yaml
cluster_name: nerdist-ssh

provider:
  type: local
  head_ip: FILL_IN_HEAD_IP
  worker_ips: [FILL_IN_WORKER_IPS]  # separated by commas, or none

auth:
  ssh_user: FILL_IN_USER
  # Ray copies this key to the head, which starts the workers with it. Make one for the purpose.
  ssh_private_key: FILL_IN_KEY_FILE

# Not the whole checkout: Ray reads every file of a mount to hash it, even those that rsync excludes.
file_mounts:
  ~/src/nerdist/nerdist: ./nerdist
  ~/src/nerdist/pyproject.toml: ./pyproject.toml
  ~/src/nerdist/README.md: ./README.md
  ~/data: ./data
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - |
    cat > ~/.nerdist.env <<'END'
    export PATH="$HOME/nerdist-venv/bin:$PATH"
    export NERDIST_STORAGE="$HOME/nerdist-storage"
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
