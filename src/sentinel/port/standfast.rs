//! The `STANDFAST` subcommands, on which the command line is built.

use std::time::Duration;

use serde::Serialize;

use super::changes::order;
use super::reply::{Error, Reply, Response};
use super::shared::Port;
use super::words::{integer, is};
use crate::apps::{APPS_PER_REPLY, Filter, Query};
use crate::config::DURATION_MAX;
use crate::engine::{Refusal, Request};
use crate::sentinel::process::ProcessRequest;
use crate::top::{Survey, Viewer};

/// Of each ranking, by each measure. More than is shown, so that reports over time add up well.
const LEADERS_REPORTED: usize = 100;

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
        ("share", [viewer, report]) => {
            (port.canvass.note_share(integer(viewer)?, report)).map(|()| Reply::ok())
        }
        ("status", _) => json(&port.board.status()),
        ("top", [master, viewer, scope]) if is(scope, "own") || is(scope, "fleet") => {
            top(port, master, integer(viewer)?, is(scope, "fleet")).await
        }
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

async fn top(port: &Port, master: &str, viewer: Viewer, is_for_fleet: bool) -> Response {
    let proxies = port.board.proxies(master).ok_or(Refusal::NoSuchMaster)?;
    let crowded = || Error::new("Too many are running top on this proxy");
    let report = port
        .process
        .apps
        .top(master, viewer)
        .await
        .ok_or_else(crowded)?;
    let mut survey = match is_for_fleet {
        true => {
            port.canvass
                .survey(master, viewer, report, proxies.len() - 1)
                .await
        }
        false => Survey {
            report,
            asked: 1,
            answered: 1,
        },
    };
    survey.report = survey.report.abridged(LEADERS_REPORTED);
    json(&survey)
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
