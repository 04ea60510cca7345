#!/bin/sh
# Keeps this pod running while another is unready, and then while the master's role is moved away. If
# that fails, Redis gets SIGTERM as a master, and the voters fail over.
set -eu
here=$(dirname "$0")
# shellcheck source=deploy/helm/standfast/files/redis/common.sh
. "$here/common.sh"

# Kubernetes updates no file of a pod that is stopping, so another voter says how many members are left.
current_members() {
    for voter in $(members | grep -vxF "$NODE"); do
        listed=$(ask "$voter" 26379 SENTINEL MASTERS | sed -n 's/.*"listed":\([0-9]*\).*/\1/p')
        [ -z "$listed" ] || break
    done
    members | sed "${listed:-\$}q"
}

# Prints another member that is unready, unless this pod has been scaled away.
find_unready() {
    current=$(current_members)
    printf '%s\n' "$current" | grep -qxF "$NODE" || return 0
    for other in $current; do
        [ "$other" = "$NODE" ] || sh "$here/ready.sh" "$other" >/dev/null || { echo "$other" && return; }
    done
}

# With no other node left, waiting keeps nothing going. An uninstall takes their names away at once.
has_company() {
    for _ in 1 2 3; do
        for other in $(members | grep -vxF "$NODE"); do
            [ -z "$(info "$other" 6379)" ] || return 0
        done
        sleep 1
    done
    return 1
}

deadline=$(($(date +%s) + WAIT_FOR_OTHERS_SECONDS))
ready_at=$(date +%s)
while [ "$(date +%s)" -lt "$deadline" ]; do
    # A pod that stays unready itself keeps nothing going.
    if sh "$here/ready.sh" >/dev/null; then ready_at=$(date +%s); fi
    [ "$(date +%s)" -lt $((ready_at + 60)) ] || break
    unready=$(find_unready)
    if [ -z "$unready" ] || ! has_company; then break; fi
    if [ "$unready" != "${named:-}" ] && [ -w /proc/1/fd/1 ]; then
        echo "This pod stops once $unready is ready." >/proc/1/fd/1
    fi
    named=$unready
    sleep 1
done

# The voter's own hook asked for this when the wait began, but may have found no successor then.
if [ -n "${named:-}" ]; then
    ask 127.0.0.1 26379 SENTINEL FAILOVER "$MASTER_NAME" FROM "$NODE" 6379 COORDINATED >/dev/null
fi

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
