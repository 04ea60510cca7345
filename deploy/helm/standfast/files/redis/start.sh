#!/bin/sh
# Writes redis.conf anew at each start, so that changed settings and passwords reach Redis. Only the
# role is carried over: the voters have had Redis save it there.
set -eu
here=$(dirname "$0")
# shellcheck source=deploy/helm/standfast/files/redis/common.sh
. "$here/common.sh"

config=$PWD/redis.conf
first=$(members | head -n 1)

# Gives the master that is being moved in the users that voters, observers and replicas log in as.
# It gets only hashes of their passwords. Fails until it is ready to be copied.
prepare_old_master() {
    set -- "$flavour-cli" -h "$OLD_HOST" -p "${OLD_PORT:?}"
    if [ "$(timeout 2 "$@" PING)" = PONG ]; then
        echo "$OLD_HOST asks for no password, so its apps would be refused after the move." >&2
        return 1
    fi
    {
        logins | sed -nE 's/^user (observer|standfast|replication) /ACL SETUSER \1 reset /p'
        echo "CONFIG SET masteruser old-master"
        printf 'CONFIG SET masterauth "%s"\n' "$(escape "$REDIS_PASSWORD")"
    } | REDISCLI_AUTH=$REDIS_PASSWORD VALKEYCLI_AUTH=$REDIS_PASSWORD timeout 5 "$@" >&2
    [ "$(field role "$(info "$OLD_HOST" "$OLD_PORT")")" = master ] && return
    echo "Waiting for $OLD_HOST to be a master that takes the apps' password." >&2
    return 1
}

# Prints the host and port that a new volume should copy, or nothing if this is a new deployment's
# first master. Fails while that cannot be told.
find_source() {
    holder='' silent=''
    for other in $(members); do
        [ "$other" != "$NODE" ] || continue
        answer=$(info "$other" 6379)
        if [ -z "$answer" ]; then
            silent="$silent $other"
        elif [ "$(field role "$answer")" = master ]; then
            echo "$other 6379"
            return
        elif printf '%s\n' "$answer" | grep -qE '^(db[0-9]+:|loading:1|master_repl_offset:[1-9])'; then
            holder=$other
        fi
    done
    if [ -n "$holder" ]; then
        echo "$holder 6379"
    elif [ -n "${OLD_HOST:-}" ]; then
        prepare_old_master && echo "$OLD_HOST $OLD_PORT"
    elif [ "$NODE" != "$first" ]; then
        echo "$first 6379"
    elif [ -n "$silent" ]; then
        # As an empty master, this node would wipe them.
        echo "This volume is new. Waiting for nodes that may have the data:$silent" >&2
        return 1
    fi
}

role() {
    if [ -e "$config" ]; then
        sed -n '/^replicaof /p; /^slaveof /p' "$config"
        return
    fi
    until source=$(find_source); do sleep 1; done
    [ -z "$source" ] || echo "replicaof $source"
}

# Prints an ACL rule for each password that is set. Apps that read a Secret as a file usually drop
# its final newline and those that take it from the environment do not, so both forms are accepted.
accept() {
    for password; do
        [ -n "$password" ] || continue
        for form in "$password" "$(printf %s "$password")"; do
            [ -z "$form" ] || printf ' #%s' "$(printf %s "$form" | sha256sum | cut -d ' ' -f 1)"
        done
    done
}

# With every byte as \xNN, no character of a password means anything to Redis's parser.
escape() {
    printf %s "$1" | od -An -v -tx1 | tr -d '\n' | sed 's/  */\\x/g'
}

# Apps' pods have the first two passwords. Neither user may change a role, or run CONFIG GET, which
# shows masterauth and so the voters' password.
logins() {
    apps=$(accept "${REDIS_PASSWORD:?is empty in the Secret}" "${REDIS_PASSWORD_EXTRA:-}")
    observers=$(accept "${OBSERVER_PASSWORD:?is empty in the Secret}" "${OBSERVER_PASSWORD_EXTRA:-}")
    internal=$(accept "${INTERNAL_PASSWORD:?is empty in the Secret}" "${INTERNAL_PASSWORD_EXTRA:-}")
    cat <<EOF
user default on$apps $(cat "$here/app.acl")
user observer on$observers $(cat "$here/observer.acl")
user standfast on$internal $(cat "$here/standfast.acl")
user standfast-admin on$internal ~* &* +@all
user replication on$internal +ping +replconf +psync +sync
masteruser replication
masterauth "$(escape "$INTERNAL_PASSWORD")"
EOF
    # Apps can read the old master's settings, so it follows its successor with their own password.
    [ -z "${OLD_HOST:-}" ] || echo "user old-master on$apps +ping +replconf +psync +sync"
}

# Process 1 ignores a signal that it has no handler for, and handles none while it waits for a
# command in the foreground.
trap 'exit 0' TERM
umask 077
{
    cat "$here/redis.conf"
    echo "replica-announce-ip $NODE"
    logins
    role
} >"$config.new" &
wait $!
sync "$config.new"
mv "$config.new" "$config"
exec "$flavour-server" "$config"
