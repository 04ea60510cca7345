//! The `STANDFAST` subcommands, on which the command line is built.

use std::time::Duration;

use serde::Serialize;

use super::changes::order;
use super::reply::{Error, Reply, Response};
use super::shared::Port;
use super::words::integer;
use crate::apps::{APPS_PER_REPLY, Filter, Query};
use crate::config::DURATION_MAX;
use crate::engine::{Refusal, Request};
use crate::sentinel::process::ProcessRequest;

pub(super) async fn run(port: &Port, subcommand: &str, arguments: &[&str]) -> Response {
    match (subcommand, arguments) {
        ("clients", [after]) => {
            let query = Query {
                after: integer(after)?,
                limit: Some(APPS_PER_REPLY),
                ..Query::default()
            };
            json(&port.process.apps.find(query).await.apps)
        }
        ("events", _) => json(&port.board.recent_events()),
        ("forget", [name]) => {
            let name = (*name).to_owned();
            order(port, Request::Forget { name }).await
        }
        ("kill", [address]) => {
            let query = Query {
                filters: vec![(Filter::Address((*address).to_owned()), true)],
                closes: true,
                ..Query::default()
            };
            json(&port.process.apps.find(query).await.apps)
        }
        ("pause", [master, milliseconds]) => pause(port, master, integer(milliseconds)?).await,
        ("probe", _) => order(port, Request::Probe).await,
        ("proxies", [master]) => json(&port.board.proxies(master).ok_or(Refusal::NoSuchMaster)?),
        ("reload", _) => reload(port).await,
        ("resume", [master]) => pause(port, master, 0).await,
        ("status", _) => json(&port.board.status()),
        ("upgrade", _) => json(
            &port
                .process
                .ask(ProcessRequest::Upgrade)
                .await
                .map_err(Error::new)?,
        ),
        _ => Err(Error::arity(subcommand)),
    }
}

async fn pause(port: &Port, master: &str, milliseconds: u64) -> Response {
    let (master, length) = (master.to_owned(), Duration::from_millis(milliseconds));
    if length > DURATION_MAX {
        return Err(Error::new("A pause can last at most 24 hours"));
    }
    order(port, Request::Pause { master, length }).await
}

async fn reload(port: &Port) -> Response {
    let outcome = port.process.ask(ProcessRequest::Reload).await;
    // The engine answers only after it has taken in the reload, and has shown the outcome.
    let reply = order(port, Request::Probe).await;
    outcome.map_err(Error::new).and(reply)
}

fn json(value: &impl Serialize) -> Response {
    serde_json::to_vec(value)
        .map(Reply::Bulk)
        .map_err(Error::new)
}
