#!/usr/bin/env bash
# One worker, which comes back after preemption and after its time limit.
#   sbatch --array=1-8 worker.sbatch --allow-root /shared
# Arguments go to the worker. The servers and credentials come from the SWARMFLOW_* variables.
#SBATCH --job-name=swarmflow-worker
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail
: "${SWARMFLOW_ADDRESS:?set it to the servers, as HOST:PORT with commas between}"

# One task of an array has the array's own id, by which scontrol would requeue them all.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# Slurm does not requeue a job that runs out of time, so this one asks shortly before.
trap 'scontrol requeue "$job" || true' USR1
# Slurm sends SIGTERM to the worker too. The shell has to outlast its hand-over, of 10 s at most.
trap : TERM

# Debian and Ubuntu map a node's own name to 127.0.1.1, so the name is only for others to dial.
swarmflow-worker --name "slurm-$job" --listen "${SWARMFLOW_NODE_HOST:-0.0.0.0}:0" \
  --advertise "${SWARMFLOW_NODE_HOST:-$(hostname --fqdn)}:0" "$@" &
worker=$!
# A signal ends a wait early.
while kill -0 "$worker" 2>/dev/null; do wait "$worker" || true; done
wait "$worker"
