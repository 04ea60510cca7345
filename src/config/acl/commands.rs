//! The commands of a Sentinel port: those of the Sentinels of Redis 7.0 to 8.8 and Valkey 9, which
//! a rule may name whether or not this port serves them, and standfast's own, which it may not.

const ADMIN: &[&str] = &["admin", "dangerous", "slow"];
const CLIENT_ADMIN: &[&str] = &["admin", "connection", "dangerous"];

/// Name, arity if this port serves it, and categories. A subcommand is written `command|subcommand`.
///
/// As in Redis, the arity includes the name, and `-n` means at least `n`. A rule for a command or
/// for its category also covers its subcommands, so a subcommand lists only the categories that it adds.
const COMMANDS: &[(&str, Option<i64>, &[&str])] = &[
    ("acl", Some(-2), &["slow"]),
    ("acl|cat", None, &[]),
    ("acl|deluser", None, ADMIN),
    ("acl|dryrun", None, ADMIN),
    ("acl|genpass", None, &[]),
    ("acl|getuser", None, ADMIN),
    ("acl|help", None, &[]),
    ("acl|list", None, ADMIN),
    ("acl|load", None, ADMIN),
    ("acl|log", None, ADMIN),
    ("acl|save", None, ADMIN),
    ("acl|setuser", None, ADMIN),
    ("acl|users", Some(2), ADMIN),
    ("acl|whoami", Some(2), &[]),
    ("auth", Some(-2), &["connection", "fast"]),
    ("client", Some(-2), &["slow"]),
    ("client|caching", None, &["connection"]),
    ("client|getname", Some(2), &["connection"]),
    ("client|getredir", None, &["connection"]),
    ("client|help", Some(2), &["connection"]),
    ("client|id", Some(2), &["connection"]),
    ("client|info", Some(2), &["connection"]),
    ("client|kill", Some(-3), CLIENT_ADMIN),
    ("client|list", Some(-2), CLIENT_ADMIN),
    ("client|no-evict", Some(3), CLIENT_ADMIN),
    ("client|pause", None, CLIENT_ADMIN),
    ("client|reply", None, &["connection"]),
    ("client|setinfo", Some(4), &["connection"]),
    ("client|setname", Some(3), &["connection"]),
    ("client|tracking", None, &["connection"]),
    ("client|trackinginfo", None, &["connection"]),
    ("client|unblock", None, CLIENT_ADMIN),
    ("client|unpause", None, CLIENT_ADMIN),
    ("command", Some(-1), &["connection", "slow"]),
    ("command|count", Some(2), &[]),
    ("command|docs", Some(-2), &[]),
    ("command|getkeys", None, &[]),
    ("command|getkeysandflags", None, &[]),
    ("command|help", None, &[]),
    ("command|info", Some(-2), &[]),
    ("command|list", Some(2), &[]),
    ("hello", Some(-1), &["connection", "fast"]),
    ("info", Some(-1), &["dangerous", "slow"]),
    ("ping", Some(-1), &["connection", "fast"]),
    ("psubscribe", Some(-2), &["pubsub", "slow"]),
    ("publish", Some(3), &["fast", "pubsub"]),
    ("punsubscribe", Some(-1), &["pubsub", "slow"]),
    ("quit", Some(-1), &[]),
    ("role", Some(1), &["admin", "dangerous", "fast"]),
    ("sentinel", Some(-2), ADMIN),
    ("sentinel|ckquorum", Some(3), &[]),
    ("sentinel|config", Some(-4), &[]),
    ("sentinel|debug", Some(-2), &[]),
    ("sentinel|failover", Some(-3), &[]),
    ("sentinel|flushconfig", Some(2), &[]),
    ("sentinel|get-master-addr-by-name", Some(3), &[]),
    ("sentinel|get-primary-addr-by-name", Some(3), &[]),
    ("sentinel|help", Some(2), &[]),
    ("sentinel|info-cache", Some(-3), &[]),
    ("sentinel|is-master-down-by-addr", Some(6), &[]),
    ("sentinel|is-primary-down-by-addr", Some(6), &[]),
    ("sentinel|master", Some(3), &[]),
    ("sentinel|masters", Some(2), &[]),
    ("sentinel|monitor", Some(6), &[]),
    ("sentinel|myid", Some(2), &[]),
    ("sentinel|pending-scripts", Some(2), &[]),
    ("sentinel|primaries", Some(2), &[]),
    ("sentinel|primary", Some(3), &[]),
    ("sentinel|remove", Some(3), &[]),
    ("sentinel|replicas", Some(3), &[]),
    ("sentinel|reset", Some(3), &[]),
    ("sentinel|sentinels", Some(3), &[]),
    ("sentinel|set", Some(-5), &[]),
    ("sentinel|simulate-failure", Some(-2), &[]),
    ("sentinel|slaves", Some(3), &[]),
    ("shutdown", Some(-1), ADMIN),
    ("standfast", Some(-2), &[]),
    ("standfast|clients", Some(3), &[]),
    ("standfast|events", Some(2), &[]),
    ("standfast|forget", Some(3), &[]),
    ("standfast|kill", Some(3), &[]),
    ("standfast|pause", Some(4), &[]),
    ("standfast|present", Some(4), &[]),
    ("standfast|probe", Some(2), &[]),
    ("standfast|prove", Some(4), &[]),
    ("standfast|proxies", Some(3), &[]),
    ("standfast|reload", Some(2), &[]),
    ("standfast|resume", Some(3), &[]),
    ("standfast|share", Some(4), &[]),
    ("standfast|status", Some(2), &[]),
    ("standfast|top", Some(5), &[]),
    ("standfast|upgrade", Some(2), &[]),
    ("subscribe", Some(-2), &["pubsub", "slow"]),
    ("unsubscribe", Some(-1), &["pubsub", "slow"]),
];

/// Sentinel accepts these in a rule, though it has no command in them.
const EMPTY_CATEGORIES: &[&str] = &[
    "array",
    "bitmap",
    "blocking",
    "geo",
    "hash",
    "hyperloglog",
    "keyspace",
    "list",
    "read",
    "scripting",
    "set",
    "sortedset",
    "stream",
    "string",
    "transaction",
    "write",
];

/// The name and arity of each command and subcommand that this port serves.
pub(crate) fn served_commands() -> impl Iterator<Item = (&'static str, i64)> {
    (COMMANDS.iter()).filter_map(|(name, arity, _)| Some((*name, (*arity)?)))
}

/// Whether a stock Sentinel knows it.
pub(super) fn exists(command: &str) -> bool {
    let is_own = command == "quit" || is_within(command, "standfast");
    !is_own && COMMANDS.iter().any(|(name, ..)| *name == command)
}

pub(super) fn has_subcommands(command: &str) -> bool {
    let mut names = COMMANDS.iter().map(|(name, ..)| *name);
    names.any(|name| name != command && is_within(name, command))
}

/// Whether `command` is `outer` or one of its subcommands.
pub(super) fn is_within(command: &str, outer: &str) -> bool {
    let rest = command.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
}

pub(super) fn is_category(category: &str) -> bool {
    let mut used = COMMANDS.iter().map(|(.., categories)| *categories);
    EMPTY_CATEGORIES.contains(&category) || used.any(|categories| categories.contains(&category))
}

pub(super) fn is_in_category(command: &str, category: &str) -> bool {
    let mut commands = COMMANDS.iter();
    commands.any(|(name, _, categories)| is_within(command, name) && categories.contains(&category))
}

/// Redis's name for a command that Valkey has renamed.
pub(super) fn redis_name(command: &str) -> Option<&'static str> {
    match command {
        "sentinel|get-primary-addr-by-name" => Some("sentinel|get-master-addr-by-name"),
        "sentinel|is-primary-down-by-addr" => Some("sentinel|is-master-down-by-addr"),
        "sentinel|primaries" => Some("sentinel|masters"),
        "sentinel|primary" => Some("sentinel|master"),
        _ => None,
    }
}
