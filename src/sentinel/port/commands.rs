//! The commands that the port serves: their names and arity, and `COMMAND`, which lists them.

use super::reply::{Error, Reply};

/// As Redis counts arity: the name is included, and `-n` means at least `n`. A subcommand is
/// written `command|subcommand`.
const COMMANDS: &[(&str, i64)] = &[
    ("acl", -2),
    ("acl|users", 2),
    ("acl|whoami", 2),
    ("auth", -2),
    ("client", -2),
    ("client|getname", 2),
    ("client|help", 2),
    ("client|id", 2),
    ("client|info", 2),
    ("client|kill", -3),
    ("client|list", -2),
    ("client|no-evict", 3),
    ("client|setinfo", 4),
    ("client|setname", 3),
    ("command", -1),
    ("command|count", 2),
    ("command|docs", -2),
    ("command|info", -2),
    ("command|list", 2),
    ("hello", -1),
    ("info", -1),
    ("ping", -1),
    ("psubscribe", -2),
    ("publish", 3),
    ("punsubscribe", -1),
    ("quit", -1),
    ("role", 1),
    ("sentinel", -2),
    ("sentinel|ckquorum", 3),
    ("sentinel|config", -4),
    ("sentinel|debug", -2),
    ("sentinel|failover", -3),
    ("sentinel|flushconfig", 2),
    ("sentinel|get-master-addr-by-name", 3),
    ("sentinel|get-primary-addr-by-name", 3),
    ("sentinel|help", 2),
    ("sentinel|info-cache", -3),
    ("sentinel|is-master-down-by-addr", 6),
    ("sentinel|is-primary-down-by-addr", 6),
    ("sentinel|master", 3),
    ("sentinel|masters", 2),
    ("sentinel|monitor", 6),
    ("sentinel|myid", 2),
    ("sentinel|pending-scripts", 2),
    ("sentinel|primaries", 2),
    ("sentinel|primary", 3),
    ("sentinel|remove", 3),
    ("sentinel|replicas", 3),
    ("sentinel|reset", 3),
    ("sentinel|sentinels", 3),
    ("sentinel|set", -5),
    ("sentinel|simulate-failure", -2),
    ("sentinel|slaves", 3),
    ("shutdown", -1),
    ("standfast", -2),
    ("standfast|clients", 3),
    ("standfast|events", 2),
    ("standfast|forget", 3),
    ("standfast|kill", 3),
    ("standfast|pause", 4),
    ("standfast|probe", 2),
    ("standfast|prove", 4),
    ("standfast|reload", 2),
    ("standfast|resume", 3),
    ("standfast|status", 2),
    ("subscribe", -2),
    ("unsubscribe", -1),
];

/// How much of a client's text an error quotes.
const QUOTED_CHARS_MAX: usize = 128;

/// Finds the command's full name in the table, and its arguments after any subcommand.
pub(super) fn resolve<'a>(words: &'a [&'a str]) -> Result<(&'static str, &'a [&'a str]), Error> {
    let (first, mut arguments) = words.split_first().ok_or_else(Error::syntax)?;
    let found = find(first).filter(|(name, _)| !name.contains('|'));
    let (mut name, mut arity) = found.ok_or_else(|| unknown_command(first, arguments))?;
    if let [subcommand, rest @ ..] = arguments
        && subcommands(name).next().is_some()
    {
        let found = find(&format!("{name}|{subcommand}"));
        (name, arity) = found.ok_or_else(|| unknown_subcommand(name, subcommand))?;
        arguments = rest;
    }
    let given = words.len() as i64;
    if given == arity || (arity < 0 && given >= -arity) {
        Ok((name, arguments))
    } else {
        Err(Error::arity(name))
    }
}

fn find(wanted: &str) -> Option<(&'static str, i64)> {
    let mut commands = COMMANDS.iter().copied();
    commands.find(|(name, _)| name.eq_ignore_ascii_case(wanted))
}

fn top_level() -> impl Iterator<Item = (&'static str, i64)> {
    let commands = COMMANDS.iter().copied();
    commands.filter(|(name, _)| !name.contains('|'))
}

fn subcommands(of: &str) -> impl Iterator<Item = (&'static str, i64)> {
    let commands = COMMANDS.iter().copied();
    commands.filter(move |(name, _)| name.split_once('|').is_some_and(|split| split.0 == of))
}

fn unknown_command(name: &str, arguments: &[&str]) -> Error {
    let quoted: String = arguments.iter().map(|word| format!("'{word}' ")).collect();
    Error::new(format!(
        "unknown command '{name:.QUOTED_CHARS_MAX$}', with args beginning with: \
         {quoted:.QUOTED_CHARS_MAX$}"
    ))
}

fn unknown_subcommand(command: &str, subcommand: &str) -> Error {
    let help = match find(&format!("{command}|help")) {
        Some(_) => format!("{} HELP", command.to_ascii_uppercase()),
        None => "COMMAND LIST".to_owned(),
    };
    Error::new(format!(
        "unknown subcommand '{subcommand:.QUOTED_CHARS_MAX$}'. Try {help}."
    ))
}

pub(super) fn count() -> Reply {
    Reply::count(top_level().count())
}

pub(super) fn list() -> Reply {
    Reply::bulks(COMMANDS.iter().map(|(name, _)| name))
}

pub(super) fn info(names: &[&str]) -> Reply {
    if names.is_empty() {
        return Reply::Array(top_level().map(describe).collect());
    }
    let named = names.iter().take(COMMANDS.len());
    let found = named.map(|name| find(name).map_or(Reply::Null, describe));
    Reply::Array(found.collect())
}

/// No command here has keys, so most of Redis's ten fields are empty.
fn describe((name, arity): (&'static str, i64)) -> Reply {
    let none = || Reply::Array(Vec::new());
    let mut fields = vec![Reply::bulk(name), Reply::Integer(arity), none()];
    fields.extend([0, 0, 0].map(Reply::Integer));
    fields.extend([none(), none(), none()]);
    fields.push(Reply::Array(subcommands(name).map(describe).collect()));
    Reply::Array(fields)
}

pub(super) fn sentinel_help() -> Reply {
    Reply::help(&[
        "SENTINEL <subcommand> [<arg> ...]. Subcommands are:",
        "CKQUORUM <name>",
        "    Tell whether enough voters answer to fail this master over.",
        "CONFIG GET <pattern> [<pattern> ...] | CONFIG SET <option> <value> [<option> <value> ...]",
        "    Show or change this voter's global settings.",
        "DEBUG [<timer> <milliseconds> ...]",
        "    Show or set the timers of scripts.",
        "FAILOVER <name> [COORDINATED] [TO <host> <port> [FORCE]]",
        "    Move the master: without loss if it answers, and by force if not.",
        "FLUSHCONFIG",
        "    Write the state file again.",
        "GET-MASTER-ADDR-BY-NAME <name>",
        "    Give the host and port of the current master.",
        "INFO-CACHE <name> [<name> ...]",
        "    Give the latest INFO of the master and its replicas.",
        "IS-MASTER-DOWN-BY-ADDR <host> <port> <epoch> <id>|*",
        "    Give this voter's opinion of a master and, with an id, its vote.",
        "MASTER <name> | MASTERS | REPLICAS <name> | SENTINELS <name>",
        "    Describe one master, all masters, the replicas or the other voters.",
        "MONITOR <name> <host> <port> <quorum> | REMOVE <name>",
        "    Start or stop watching a master.",
        "MYID",
        "    Give this voter's id.",
        "PENDING-SCRIPTS",
        "    List the scripts that are running or waiting.",
        "RESET <pattern>",
        "    Forget the replicas and voters of the matching masters, and find them anew.",
        "SET <name> <option> <value> [<option> <value> ...]",
        "    Change a master's settings on this voter.",
        "SIMULATE-FAILURE [CRASH-AFTER-ELECTION] [CRASH-AFTER-PROMOTION] [HELP]",
        "    Make this process exit in the middle of the next failover that it leads.",
    ])
}
