#!/bin/sh
# Keeps this pod running while another is unready, and then while the voter's own preStop hook moves
# the master's role away. If that fails, Redis gets SIGTERM as a master, and the voters fail over.
set -eu
here=$(dirname "$0")
# shellcheck source=deploy/helm/standfast/files/redis/common.sh
. "$here/common.sh"

# Prints a pod that is unready, of those that an update takes after this one.
find_unready() {
    for other in $(members); do
        [ "$other" != "$NODE" ] || return 0
        sh "$here/ready.sh" "$other" >/dev/null || { echo "$other" && return; }
    done
}

# A node that no longer answers to its name has stopped, or the release is being uninstalled.
is_in_service() {
    for _ in 1 2 3; do
        [ -z "$(info "$NODE" 6379)" ] || return 0
        sleep 1
    done
    return 1
}

# A pod that is no member any more has been scaled away.
deadline=$(($(date +%s) + WAIT_FOR_OTHERS_SECONDS))
while [ "$(date +%s)" -lt "$deadline" ] && members | grep -qxF "$NODE"; do
    unready=$(find_unready)
    if [ -z "$unready" ] || ! is_in_service; then break; fi
    if [ "$unready" != "${named:-}" ] && [ -w /proc/1/fd/1 ]; then
        echo "This pod stops once $unready is ready." >/proc/1/fd/1
    fi
    named=$unready
    sleep 1
done

deadline=$(($(date +%s) + 20))
was_master=false

while [ "$(date +%s)" -lt "$deadline" ]; do
    own=$(info 127.0.0.1 6379)
    if [ "$(field role "$own")" = master ]; then
        # There is nobody to hand over to, as when all pods are deleted together.
        [ "$(field connected_slaves "$own")" != 0 ] || exit 0
        was_master=true
    elif ! "$was_master" && [ "$(field master_port "$own")" != 0 ]; then
        exit 0
    elif [ "$(field master_link_status "$own")" = up ]; then
        # A master steps down before its successor is promoted, and is needed until then.
        exit 0
    fi
    sleep 0.2
done
echo "The master has not moved within 20 seconds." >&2
exit 1
