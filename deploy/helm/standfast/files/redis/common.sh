# shellcheck shell=sh
# Sourced by the other scripts in the Redis container.

if command -v valkey-server >/dev/null; then flavour=valkey; else flavour=redis; fi

# Usage: ask HOST PORT ARGUMENT...
# Prints the answer, or nothing if there is none within two seconds.
ask() {
    ask_host=$1 ask_port=$2
    shift 2
    if [ -n "${TLS_DIR:-}" ]; then
        set -- --tls --cacert "$TLS_DIR/ca.crt" --cert "$TLS_DIR/tls.crt" --key "$TLS_DIR/tls.key" "$@"
    fi
    REDISCLI_AUTH=$INTERNAL_PASSWORD VALKEYCLI_AUTH=$INTERNAL_PASSWORD \
        timeout 2 "$flavour-cli" -h "$ask_host" -p "$ask_port" "$@" 2>/dev/null | tr -d '\r'
}

# Usage: info HOST PORT
info() {
    ask "$1" "$2" --user standfast INFO | grep '^[a-z0-9_]*:' || true
}

# Usage: field NAME ANSWER
field() {
    printf '%s\n' "$2" | sed -n "s/^$1://p"
}

# Prints each pod's host name, as of now. Kubernetes changes the file under a running pod.
members() {
    cat "$(dirname "$0")/live/members"
}
