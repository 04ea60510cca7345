//! The ACL rights that the proxy's own user needs on the nodes. `docs/security.md` gives them as
//! the least ACL.

pub(crate) const HELLO_CHANNEL: &str = "__sentinel__:hello";

// A worker names these when Redis refuses it. An app's user needs the first too.
pub(crate) const PUBLISH_MARKS: &str = "+publish &__standfast__:*";
pub(crate) const HEAR_MARKS: &str = "+subscribe &__standfast__:*";
pub(crate) const TRACKING: &str = "+client|tracking";
pub(crate) const WAIT: &str = "+wait";
pub(crate) const DRY_RUN: &str = "+acl|dryrun";
pub(crate) const ROLL_CALL: &str = "+subscribe +unsubscribe +pubsub|numsub &__standfast__:*";

/// The rules as `ACL SETUSER` takes them, the command's first, and a request that needs them.
pub(crate) type Right = (&'static str, &'static [&'static str]);

/// For watching the nodes. The last request leaves its connection subscribed.
pub(crate) const WATCHING: &[Right] = &[
    ("+ping", &["PING"]),
    ("+info", &["INFO", "replication"]),
    (
        "+subscribe &__sentinel__:hello",
        &["SUBSCRIBE", HELLO_CHANNEL],
    ),
];

/// For a voter, which gives its orders in transactions.
pub(crate) const TRANSACTIONS: &[Right] = &[("+multi", &["MULTI"]), ("+exec", &["EXEC"])];

/// For a voter. These requests would change the node, so they may only be queued in a transaction
/// that is never executed.
pub(crate) const VOTING: &[Right] = &[
    (
        "+publish &__sentinel__:hello",
        &["PUBLISH", HELLO_CHANNEL, ""],
    ),
    UNSUBSCRIBE,
    ("+slaveof", &["SLAVEOF", "nowhere", "no-port"]),
    ("+config|rewrite", &["CONFIG", "REWRITE"]),
    KILL,
    ("+client|pause", &["CLIENT", "PAUSE", "no-time", "WRITE"]),
    ("+client|unpause", &["CLIENT", "UNPAUSE"]),
    ("+script|kill", &["SCRIPT", "KILL"]),
];

/// For serving apps. `HEAR_MARKS` needs no request, since others try both of its rules.
pub(crate) const SERVING: &[Right] = &[
    ("+client|setname", &["CLIENT", "SETNAME", "standfast-check"]),
    KILL,
    ("+client|unblock", &["CLIENT", "UNBLOCK", "0"]),
    (TRACKING, &["CLIENT", "TRACKING", "off"]),
    ("+command", &["COMMAND"]),
    ("+script|load", &["SCRIPT", "LOAD", "not a script"]),
    (WAIT, &["WAIT", "0", "0"]),
    ("+swapdb", &["SWAPDB", "no-database", "0"]),
    (PUBLISH_MARKS, &["PUBLISH", "__standfast__:check", ""]),
    (DRY_RUN, &["ACL", "DRYRUN", "default", "PING"]),
    UNSUBSCRIBE,
    ("+pubsub|numsub", &["PUBSUB", "NUMSUB"]),
    // Last, because it ends the login.
    ("+reset", &["RESET"]),
];

const KILL: Right = ("+client|kill", &["CLIENT", "KILL", "TYPE", "no-type"]);
const UNSUBSCRIBE: Right = ("+unsubscribe", &["UNSUBSCRIBE"]);
