#!/bin/sh
# Usage: ready.sh [HOST]
# Succeeds if the node is the master that the voters serve, or has finished copying it. Its own
# word is not enough: an empty node and a replaced master say role:master too.
set -eu
# shellcheck source=deploy/helm/standfast/files/redis/common.sh
. "$(dirname "$0")/common.sh"

refuse() {
    echo "$1"
    exit 1
}

same() {
    [ "$(field "$1" "$own")" = "$(field "$1" "$served")" ]
}

own=$(info "${1:-127.0.0.1}" 6379)
[ -n "$own" ] || refuse "Redis does not answer."
served=$(info "${1:-127.0.0.1}" 6378)
[ -n "$served" ] || refuse "The voter serves no master."

if [ "$(field role "$own")" = master ]; then
    same run_id || refuse "This node says that it is a master, but the voters serve another."
else
    [ "$(field master_link_status "$own")" = up ] || refuse "This replica has not copied the master yet."
    same master_replid || refuse "This replica does not follow the master that the voters serve."
fi
