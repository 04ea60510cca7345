//! The step from a request to the code that answers it.

use std::borrow::Cow;
use std::time::Instant;

use super::pubsub::Kind;
use super::reply::{Error, Outcome, Reply};
use super::session::Session;
use super::shared::Port;
use super::words::is;
use super::{changes, client, commands, globals, handshake, info, queries, standfast};
use crate::resp::Arguments;

/// `request` is one whole array of bulk strings.
pub(super) async fn execute(session: &mut Session, request: &[u8]) -> Reply {
    let outcome = dispatch(session, request).await;
    session.seat.profile.channels = session.subscriptions.count(Kind::Channel);
    session.seat.profile.patterns = session.subscriptions.count(Kind::Pattern);
    session.seat.share();
    outcome.unwrap_or_else(Reply::Error)
}

async fn dispatch(session: &mut Session, request: &[u8]) -> Outcome {
    let words = Arguments::new(request).map(String::from_utf8_lossy);
    let words: Vec<Cow<'_, str>> = words.collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    // A web page can make a browser post commands to a port on loopback.
    session.closing = matches!(words[..], [first, ..] if is(first, "post") || is(first, "host:"));
    let (command, arguments) = commands::resolve(&words)?;
    session.seat.profile.last_command = command;
    session.seat.profile.last_active = Instant::now();
    let permission = session.permit(command, arguments);
    if let ("publish", &[channel, message]) = (command, arguments) {
        let user = session.seat.profile.user.as_deref();
        return changes::publish(&session.port, user, [channel, message], permission).await;
    }
    permission?;
    match command.split_once('|') {
        Some(("client", subcommand)) => client::run(session, subcommand, arguments),
        Some(("sentinel", subcommand)) => sentinel(&session.port, subcommand, arguments).await,
        Some(("standfast", "prove")) => handshake::prove(session, arguments),
        Some(("standfast", subcommand)) => {
            standfast::run(&session.port, subcommand, arguments).await
        }
        _ if command == "ping" => session.ping(Arguments::new(request).skip(1).collect()),
        _ => run(session, command, arguments).await,
    }
}

async fn run(session: &mut Session, command: &str, arguments: &[&str]) -> Outcome {
    let port = &session.port;
    match (command, arguments) {
        ("acl|users", _) => Ok(Reply::bulks(port.config().sentinel.users.names())),
        ("acl|whoami", _) => Ok(Reply::bulk(session.seat.profile.user_name())),
        ("auth", _) => handshake::auth(session, arguments),
        ("command" | "command|info", _) => Ok(commands::info(arguments)),
        ("command|count", _) => Ok(commands::count()),
        ("command|docs", _) => Ok(Reply::Map(Vec::new())),
        ("command|list", _) => Ok(commands::list()),
        ("hello", _) => handshake::hello(session, arguments),
        ("info", _) => Ok(info::report(port, arguments)),
        ("psubscribe", _) => session.subscribe(Kind::Pattern, arguments),
        ("punsubscribe", _) => Ok(session.subscriptions.remove(Kind::Pattern, arguments)),
        ("quit", _) => Ok(session.quit()),
        ("role", _) => Ok(queries::role(port)),
        ("shutdown", _) => Err(Error::new(
            "SHUTDOWN would also stop the proxy that apps use: send it SIGTERM",
        )),
        ("subscribe", _) => session.subscribe(Kind::Channel, arguments),
        ("unsubscribe", _) => Ok(session.subscriptions.remove(Kind::Channel, arguments)),
        _ => Err(Error::arity(command)),
    }
}

async fn sentinel(port: &Port, subcommand: &str, arguments: &[&str]) -> Outcome {
    match (subcommand, arguments) {
        ("ckquorum", [name]) => queries::check_quorum(port, name),
        ("config", [verb, rest @ ..]) => globals::run(port, verb, rest).await,
        ("debug", _) => changes::debug(port, arguments),
        ("failover", [name, options @ ..]) => changes::failover(port, name, options).await,
        ("flushconfig", _) => changes::flush(port).await,
        ("get-master-addr-by-name" | "get-primary-addr-by-name", [name]) => {
            Ok(queries::master_address(port, name))
        }
        ("help", _) => Ok(commands::sentinel_help()),
        ("info-cache", _) => Ok(queries::info_cache(port, arguments)),
        ("is-master-down-by-addr" | "is-primary-down-by-addr", [host, at, epoch, candidate]) => {
            changes::is_master_down(port, [host, at], epoch, candidate).await
        }
        ("master" | "primary", [name]) => queries::master(port, name),
        ("masters" | "primaries", _) => Ok(queries::masters(port)),
        ("monitor", [name, host, at, quorum]) => {
            changes::monitor(port, name, [host, at], quorum).await
        }
        ("myid", _) => Ok(Reply::bulk(&port.board.status().id)),
        ("pending-scripts", _) => Ok(queries::pending_scripts(port)),
        ("remove", [name]) => changes::remove(port, name).await,
        ("replicas" | "slaves", [name]) => queries::replicas(port, name),
        ("reset", [pattern]) => changes::reset(port, pattern).await,
        ("sentinels", [name]) => queries::sentinels(port, name),
        ("set", [name, options @ ..]) => changes::set(port, name, options).await,
        ("simulate-failure", _) => port.crash_points.arm(arguments),
        _ => Err(Error::arity(subcommand)),
    }
}
