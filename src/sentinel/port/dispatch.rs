//! The step from a request to the code that answers it.

use std::borrow::Cow;
use std::time::Instant;

use super::client::PortClient;
use super::pubsub::NameKind;
use super::reply::{Error, Reply, Response};
use super::shared::Port;
use super::words::is;
use super::{
    changes, client_command, commands, globals, handshake, info, queries, roster, standfast,
};
use crate::engine::Request;
use crate::resp::Arguments;

/// `request` is one whole array of bulk strings.
pub(super) async fn execute(client: &mut PortClient, request: &[u8]) -> Reply {
    let outcome = dispatch(client, request).await;
    client.slot.profile.channels = client.subscriptions.count(NameKind::Channel);
    client.slot.profile.patterns = client.subscriptions.count(NameKind::Pattern);
    client.slot.share();
    outcome.unwrap_or_else(Reply::Error)
}

async fn dispatch(client: &mut PortClient, request: &[u8]) -> Response {
    let words = Arguments::new(request).map(String::from_utf8_lossy);
    let words: Vec<Cow<'_, str>> = words.collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    // A web page can make a browser post commands to a port on loopback.
    client.closing = matches!(words[..], [first, ..] if is(first, "post") || is(first, "host:"));
    let (command, arguments) = commands::resolve(&words)?;
    client.slot.profile.last_command = command;
    client.slot.profile.last_active = Instant::now();
    let permission = client.permit(command, arguments);
    if let ("publish", &[channel, message]) = (command, arguments) {
        let user = client.slot.profile.user.as_deref();
        return changes::publish(&client.port, user, [channel, message], permission).await;
    }
    permission?;
    match command.split_once('|') {
        Some(("client", subcommand)) => client_command::run(client, subcommand, arguments),
        Some(("sentinel", subcommand)) => sentinel(&client.port, subcommand, arguments).await,
        Some(("standfast", "prove")) => handshake::prove(client, arguments),
        Some(("standfast", "present")) => {
            roster::present(&mut client.slot.profile, arguments[0], arguments[1])
        }
        Some(("standfast", subcommand)) => {
            standfast::run(&client.port, subcommand, arguments).await
        }
        _ if command == "ping" => client.ping(Arguments::new(request).skip(1).collect()),
        _ => run(client, command, arguments).await,
    }
}

async fn run(client: &mut PortClient, command: &str, arguments: &[&str]) -> Response {
    let port = &client.port;
    match (command, arguments) {
        ("acl|users", _) => Ok(Reply::bulks(port.config().sentinel.users.names())),
        ("acl|whoami", _) => Ok(Reply::bulk(client.slot.profile.user_name())),
        ("auth", _) => handshake::auth(client, arguments),
        ("command" | "command|info", _) => Ok(commands::info(arguments)),
        ("command|count", _) => Ok(commands::count()),
        ("command|docs", _) => Ok(Reply::Map(Vec::new())),
        ("command|list", _) => Ok(commands::list()),
        ("hello", _) => handshake::hello(client, arguments),
        ("info", _) => Ok(info::report(port, arguments)),
        ("psubscribe", _) => client.subscribe(NameKind::Pattern, arguments),
        ("punsubscribe", _) => Ok(client.subscriptions.remove(NameKind::Pattern, arguments)),
        ("quit", _) => Ok(client.quit()),
        ("role", _) => Ok(queries::role(port)),
        ("shutdown", _) => Err(Error::new(
            "SHUTDOWN would also stop the proxy that apps use: send it SIGTERM",
        )),
        ("subscribe", _) => client.subscribe(NameKind::Channel, arguments),
        ("unsubscribe", _) => Ok(client.subscriptions.remove(NameKind::Channel, arguments)),
        _ => Err(Error::arity(command)),
    }
}

async fn sentinel(port: &Port, subcommand: &str, arguments: &[&str]) -> Response {
    match (subcommand, arguments) {
        ("ckquorum", [name]) => queries::check_quorum(port, name),
        ("config", [verb, rest @ ..]) => globals::run(port, verb, rest).await,
        ("debug", _) => changes::debug(port, arguments),
        ("failover", [name, options @ ..]) => changes::failover(port, name, options).await,
        ("flushconfig", _) => changes::order(port, Request::Flush).await,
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
        ("remove", [name]) => {
            let master = (*name).to_owned();
            changes::order(port, Request::Remove { master }).await
        }
        ("replicas" | "slaves", [name]) => queries::replicas(port, name),
        ("reset", [pattern]) => changes::reset(port, pattern).await,
        ("sentinels", [name]) => queries::sentinels(port, name),
        ("set", [name, options @ ..]) => changes::set(port, name, options).await,
        ("simulate-failure", _) => port.crash_points.arm(arguments),
        _ => Err(Error::arity(subcommand)),
    }
}
