#!/usr/bin/env bash
# A Cloud TPU VM's start-up script: runs one swarmflow-jax-worker for each chip. It has never run on a TPU.
# docs/deploying.md says what goes in the bucket.
set -euo pipefail

bucket=gs://CHANGE-ME/swarmflow

home=/opt/swarmflow-jax
settings=/etc/swarmflow
install -d -m 755 "$home"
install -d -m 700 "$settings"
gcloud storage cp "$bucket"/{ca.crt,tls.crt,tls.key,worker.token,jax-worker.env} "$settings/"

# Once for each disk, so that a restart cannot change the kind of arithmetic.
if [[ ! -f $home/.complete ]]; then
  gcloud storage cp "$bucket/requirements.txt" "$bucket/*.whl" "$home/"
  # The images' own Python is older than the worker needs, and uv fetches another.
  python3 -m pip install --upgrade --target "$home/tools" uv
  export UV_PYTHON_INSTALL_DIR=$home/python
  "$home/tools/bin/uv" venv --clear --python 3.12 "$home/env"
  "$home/tools/bin/uv" pip install --python "$home/env" --requirement "$home/requirements.txt" "$home"/*.whl
  touch "$home/.complete"
fi

# Each process is shown one chip, as a TPU of its own, and takes tensors on port 744CHIP.
cat >/etc/systemd/system/swarmflow-jax-worker@.service <<END
[Unit]
Description=Swarmflow JAX worker on TPU chip %i
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User=swarmflow
LimitMEMLOCK=infinity
Environment=JAX_PLATFORMS=tpu ALLOW_MULTIPLE_LIBTPU_LOAD=true TPU_VISIBLE_CHIPS=%i
Environment=TPU_CHIPS_PER_PROCESS_BOUNDS=1,1,1 TPU_PROCESS_BOUNDS=1,1,1
EnvironmentFile=$settings/jax-worker.env
ExecStart=$home/env/bin/swarmflow-jax-worker --device tpu:0 --name %H-%i \\
  --listen 0.0.0.0:744%i --advertise $(hostname --fqdn):744%i --token-file $settings/worker.token \\
  --tls-ca $settings/ca.crt --tls-cert $settings/tls.crt --tls-key $settings/tls.key \$FLAGS
Restart=always
RestartSec=2
TimeoutStopSec=20
END

id swarmflow &>/dev/null || useradd --system --create-home swarmflow
chown -R swarmflow "$settings"
systemctl daemon-reload

shopt -s nullglob
chips=(/dev/accel[0-9]*)
((${#chips[@]})) || chips=(/dev/vfio/[0-9]*) # From v5e on.
if ((${#chips[@]} == 0)); then
  echo "$0: this machine has no TPU" >&2
  exit 1
fi
chown swarmflow "${chips[@]}"
for chip in "${!chips[@]}"; do systemctl restart "swarmflow-jax-worker@$chip"; done
