#!/usr/bin/env bash
# The real `ray up`, job submission and `ray down` with cluster/on-premises.yaml, on three hosts made of namespaces.
#
#   tests/on_premises.sh    # as root, in the project's environment; needs sshd, rsync and iproute2
#
# Each host has its own network, processes, home and /tmp. None has a route out, the checkout or the data, which only
# an S3 server on the launching machine holds. Ray's commands run `ray stop`, which here reaches that host alone.
set -euo pipefail
export AWS_EC2_METADATA_DISABLED=true RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
checkout=$(cd "$(dirname "$0")/.." && pwd)
model=ibm-granite/granite-embedding-small-english-r2

# With the internet: the steps of docs/on-premises.md, and the local run to compare with.
build() {
    scratch=$(mktemp -d /var/tmp/cachedsum-XXXXXX)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    pip wheel -q -w offline/wheels "$checkout"
    HF_HOME=offline/huggingface hf download --quiet "$model"
    PYTHONPATH=$checkout python -c "import pathlib, tests.helpers as h; h.small_sweep(pathlib.Path('study'))"
    cachedsum run study/sweep.yaml --out local-run --set cache=local-cache
    unshare --net --mount --pid --fork --mount-proc --kill-child "$checkout/tests/on_premises.sh" launch
}

# Inside a host's namespaces.
serve() {
    local name=$1 address=$2
    mount --bind "hosts/$name" /mnt
    mount --bind /mnt/passwd /etc/passwd
    mount --bind /mnt/hosts /etc/hosts
    mount --bind /mnt/tmp /tmp
    for hidden in "$PWD" "$checkout" /dev/shm; do mount -t tmpfs none "$hidden"; done
    hostname "$name"
    ip link set lo up
    ip address add "$address/24" dev eth0
    ip link set eth0 up
    cd /
    # Bash stays as process 1, to collect what `ray stop` leaves.
    env -i /usr/sbin/sshd -D -f /dev/null -h /mnt/key -o "AuthorizedKeysFile /mnt/key.pub" -o "StrictModes no"
    exit
}

add_host() {
    local name=$1 address=$2 folder=hosts/$1
    mkdir -p "$folder"/{home,tmp,bin}
    cp key key.pub "$folder"
    sed 's|^root:.*|root:x:0:0::/mnt/home:/bin/bash|' /etc/passwd > "$folder/passwd"
    printf '127.0.0.1 localhost\n%s %s\n' "$address" "$name" > "$folder/hosts"
    ln -s "$(realpath "$(command -v python)")" "$folder/bin/python3"
    echo 'export PATH=/mnt/bin:$PATH' > "$folder/home/.bashrc"
    ip netns add "$name"
    ip link add "to-$name" type veth peer name eth0 netns "$name"
    ip link set "to-$name" master switch up
    ip netns exec "$name" unshare --mount --pid --uts --ipc --fork --mount-proc "$0" serve "$name" "$address" &
}

# Inside the launching machine's namespaces, whose end is the end of all the hosts.
launch() {
    mount -t tmpfs none /run
    mount -t tmpfs none /tmp
    mkdir /run/sshd home
    export HOME=$PWD/home
    ip link set lo up
    ip link add switch type bridge
    ip address add 10.0.0.1/24 dev switch
    ip link set switch up
    ssh-keygen -q -t ed25519 -N '' -f key
    add_host head 10.0.0.10
    add_host worker1 10.0.0.11
    add_host worker2 10.0.0.12

    python -m moto.server -H 10.0.0.1 -p 9000 > s3.log 2>&1 &
    cat > offline/environment <<'END'
export AWS_ENDPOINT_URL=http://10.0.0.1:9000 AWS_DEFAULT_REGION=us-east-1
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test
END
    source offline/environment
    sed -e 's|ssh_user: cachedsum|ssh_user: root|' -e "s|~/.ssh/cachedsum|$PWD/key|" \
        "$checkout/cluster/on-premises.yaml" > cluster.yaml
    ray up -y cluster.yaml
    PYTHONPATH=$checkout python -c "import boto3, tests.clusters as c
boto3.client('s3').create_bucket(Bucket='study'); c.upload('study', 's3://study')"

    ray dashboard cluster.yaml > tunnel.log 2>&1 &
    export RAY_AUTH_MODE=token
    local server=http://127.0.0.1:8265
    until ray job list --address $server > /dev/null 2>&1; do sleep 2; done
    refused() { ! "$@" > /dev/null 2>&1 || { echo "Not refused: $*"; return 1; }; }
    refused env RAY_AUTH_TOKEN=wrong ray job list --address $server
    refused bash -c ': < /dev/tcp/10.0.0.10/8265'

    ray job submit --address $server -- cachedsum run s3://study/sweep.yaml --out s3://study/run
    timeout 600 bash -c 'until [ "$(pgrep -cx raylet)" = 3 ]; do sleep 2; done'    # both workers have joined
    ray exec cluster.yaml 'ray status'
    cachedsum status s3://study/run
    PYTHONPATH=$checkout python -c "from tests.helpers import predictions as p
assert len(p('local-run')) == 12 and p('s3://study/run') == p('local-run')"

    # The head's disk is not the workers'.
    ray job submit --address $server -- cachedsum run s3://study/sweep.yaml --out /tmp/run --set grid.seed=9 \
        > unseen.log 2>&1 || true
    grep 'cannot be seen from the node' unseen.log

    ray down -y cluster.yaml
    # A worker leaves when it has missed the head for a minute.
    timeout 180 bash -c 'while pgrep -r D,R,S -x raylet > /dev/null; do sleep 2; done'
    echo "Passed: the cluster's predictions equal the local run's, and no node is left."
}

"${@:-build}"
