#!/usr/bin/env bash
# Stands in for ssh, between hosts that are network namespaces with host names of their own.
#
#   NETNS_HOSTS="ADDRESS=NAMESPACE ..." netns-ssh.sh [OPTION...] ADDRESS COMMAND...
set -euo pipefail

while [[ $1 == -* ]]; do
    shift
done
for host in $NETNS_HOSTS; do
    if [[ ${host%=*} == "$1" ]]; then
        exec ip netns exec "${host#*=}" unshare --uts bash -c "hostname ${host#*=}; ${*:2}"
    fi
done
echo "no namespace stands for $1" >&2
exit 255
