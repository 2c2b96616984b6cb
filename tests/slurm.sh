#!/usr/bin/env bash
# Runs cluster/slurm.sbatch on a real SLURM with two nodes of one core, both on this machine's loopback.
# Needs root, two cores, cachedsum on the PATH, and Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
home=$(mktemp -d)
cd "$home"
daemons=()
trap 'scancel --user=root; sleep 3; kill "${daemons[@]}"; wait; rm -rf "$home"' EXIT
export SLURM_CONF=$home/slurm.conf AWS_EC2_METADATA_DISABLED=true RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_TMPDIR=$home/scratch PYTHONPATH=$source:$home
# Ray stays on loopback. Its command line alone is not told so, as it would refuse to add a second node.
cat >sitecustomize.py <<END
import sys, types
if any(argument.startswith("--address=127.0.0.1:") for argument in sys.orig_argv):
    from ray.scripts import scripts
    scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
END

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home
SlurmdSpoolDir=$home/spool-%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=node1 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=16818 CPUs=1 RealMemory=8000
NodeName=node2 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=16819 CPUs=1 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
END
mungekey --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$home/munge.socket" --pid-file munge.pid --seed-file munge.seed &>munge.log &
daemons+=($!)
sleep 1
slurmctld -D &>slurmctld.log &
daemons+=($!)
for node in node1 node2; do
    mkdir "spool-$node"
    slurmd -D -N "$node" &>"$node.log" &
    daemons+=($!)
done

wait_until() {
    for _ in $(seq 600); do eval "$1" && return; sleep 1; done
    tail -n 30 one.log two.log slurmctld.log
    return 1
}
submit() {
    sbatch --parsable --nodes="$1" --cpus-per-task=1 --mem=6G --output="$2.log" "$source/cluster/slurm.sbatch" \
        sweep.yaml --out "$2" --set "cache=$home/$2-cache"
}
python -c 'from pathlib import Path; from tests.helpers import small_sweep; small_sweep(Path.cwd())'

submit 1 one
wait_until '[ -z "$(squeue --noheader)" ]'
grep 'Ray has 1 CPUs and 0 GPUs' one.log

job=$(submit 2 two)
wait_until 'compgen -G "two/trials/*/result.json" >/dev/null || [ -z "$(squeue --noheader)" ]'
cat two.log
scancel --batch --signal=USR1 "$job"  # as two minutes before the time limit
wait_until '[ "$(squeue --noheader --format=%T)" = PENDING ]'
scontrol update "JobId=$job" StartTime=now
wait_until '[ -z "$(squeue --noheader)" ]'
cat two.log
[ "$(grep -c 'Ray has 2 CPUs and 0 GPUs' two.log)" = 2 ]
grep -q 'of them done before' two.log
[ -z "$(ls scratch)" ]
python -c 'from tests.helpers import predictions as of; assert len(of("one")) == 12 and of("one") == of("two")'
echo 'Passed.'
