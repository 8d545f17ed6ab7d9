#!/bin/bash
# dask-cuda's workers on each node, with no MPI. Halos go over Dask's comms.
#
#     sbatch deploy/gpu-dask-cuda.sbatch script.py [ARGUMENTS]
#
# Submit it from a folder that all nodes share. On one node, `python script.py` is enough.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your Python environment here. It needs the extra cuda12 or cuda13.

# A scheduler runs whatever it is sent. So only those who can read this folder may connect.
private=$(mktemp -d "$PWD/.hpcarrays-job-XXXXXX") || exit
clear_up() {
    kill $(jobs -p) 2>/dev/null
    rm -rf "$private"
}
trap clear_up EXIT
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 60 -subj /CN=dask \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>/dev/null || exit
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$private/cert.pem"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done

shared=(--scheduler-file "$private/scheduler.json" --protocol tls --dashboard-address 127.0.0.1:0)
# The HTTP ports then answer only to the link that connect() gives.
shared+=(--preload hpcarrays.cluster.gate)
dask scheduler "${shared[@]}" --host "${SCHEDULER_HOST:-$(hostname)}" --port 0 &
srun dask cuda worker "${shared[@]}" --death-timeout 120 &

# connect() reads these two.
export DASK_HPCARRAYS__ADDRESS="$private/scheduler.json"
export DASK_HPCARRAYS__WORKERS=$((SLURM_JOB_NUM_NODES * ${SLURM_GPUS_ON_NODE:-1}))
python -u "$@" &
script=$!
trap 'kill -USR1 "$script"' USR1
while kill -0 "$script" 2>/dev/null; do
    wait "$script"
done
wait "$script"
status=$?
# Now, since a requeue ends this script wherever it is.
clear_up

# 75 says that the run stopped at a checkpoint, because the time limit was near.
if [ "$status" -eq 75 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 20 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
