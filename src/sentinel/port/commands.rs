//! Finds a request's command, and answers `COMMAND`, which lists them all.

use super::reply::{Error, Reply};
use crate::config::served_commands;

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
    served_commands().find(|(name, _)| name.eq_ignore_ascii_case(wanted))
}

fn top_level() -> impl Iterator<Item = (&'static str, i64)> {
    served_commands().filter(|(name, _)| !name.contains('|'))
}

fn subcommands(of: &str) -> impl Iterator<Item = (&'static str, i64)> {
    served_commands()
        .filter(move |(name, _)| name.split_once('|').is_some_and(|split| split.0 == of))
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
    Reply::bulks(served_commands().map(|(name, _)| name))
}

pub(super) fn info(names: &[&str]) -> Reply {
    if names.is_empty() {
        return Reply::Array(top_level().map(describe).collect());
    }
    let named = names.iter().take(served_commands().count());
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
