//! Tries the proxy's login on a new connection to a node, before a failover depends on it.
//!
//! Redis asks an open connection for no new password or certificate. So the engine's links can be
//! well for weeks while every new one would fail.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::link::{Endpoint, classify};
use super::wire;
use crate::config::{Credentials, Role};
use crate::engine::{Audit, Loss};
use crate::findings::rights::{self, Right};
use crate::findings::{Complaint, Validity};
use crate::net::Exchange;
use crate::resp::codec::Frame;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum LoginOutcome {
    /// With the validity of the node's certificate.
    Accepted(Option<Validity>),
    Refused(Complaint),
    /// The engine finds out why.
    NoAnswer,
}

/// Changes nothing on the node. With `audit_as`, it also tries the rights that this role needs.
/// The audit is `None` unless it was completed.
pub(super) async fn probe(
    endpoint: Endpoint,
    audit_as: Option<Role>,
) -> (LoginOutcome, Option<Audit>) {
    let deadline = Instant::now() + TIMEOUT;
    let open = async {
        let mut exchange = endpoint.connector.connect(&endpoint.address).await?;
        endpoint.log_in(&mut exchange, "standfast-audit").await?;
        Ok(exchange)
    };
    let mut exchange = match timeout_at(deadline, open).await {
        Ok(Ok(exchange)) => exchange,
        Ok(Err(error)) if let Loss::Denied(complaint) = classify(&error) => {
            return (LoginOutcome::Refused(complaint), None);
        }
        _ => return (LoginOutcome::NoAnswer, None),
    };
    let login = LoginOutcome::Accepted(Validity::of_peer(&exchange));
    let audit = async {
        let audit = audit(&mut exchange, endpoint.logins.first(), audit_as?);
        audit.await.ok()
    };
    (login, timeout_at(deadline, audit).await.unwrap_or(None))
}

async fn audit(node: &mut Exchange, login: Option<&Credentials>, role: Role) -> io::Result<Audit> {
    let user = login.and_then(|it| it.username.as_deref());
    let may_save_snapshots = role == Role::Observer || may_save_snapshots(node, user).await?;
    let rules = denied_to_control_plane(node, role).await?;
    let commands = rules.iter().filter_map(|it| it[1..].split(' ').next());
    Ok(Audit {
        denied: commands.collect(),
        may_save_snapshots,
    })
}

/// The least ACL has no `CONFIG GET`, and a refusal would show in the node's ACL log.
async fn may_save_snapshots(node: &mut Exchange, user: Option<&str>) -> io::Result<bool> {
    const QUESTION: [&str; 3] = ["CONFIG", "GET", "save"];
    if let Some(user) = user {
        let trial = [&["ACL", "DRYRUN", user][..], &QUESTION].concat();
        if !matches!(node.request(&trial).await?, Frame::SimpleString(_)) {
            return Ok(true);
        }
    }
    Ok(wire::texts(&node.request(&QUESTION).await?) != ["save", ""])
}

/// The rules that the control plane lacks. The connection is of no use afterwards.
pub(crate) async fn denied_to_control_plane(
    node: &mut Exchange,
    role: Role,
) -> io::Result<Vec<&'static str>> {
    let mut missing = Vec::new();
    if role == Role::Voter {
        missing = denied(node, rights::TRANSACTIONS).await?;
        if missing.is_empty() && wire::error(&node.request(&["MULTI"]).await?).is_none() {
            missing = denied(node, rights::VOTING).await?;
        }
    }
    missing.extend(denied(node, rights::WATCHING).await?);
    Ok(missing)
}

/// The rules of those of `rights` that the node refuses, or whose command it does not know.
pub(crate) async fn denied(node: &mut Exchange, rights: &[Right]) -> io::Result<Vec<&'static str>> {
    let mut missing = Vec::new();
    for (rules, request) in rights {
        let error = wire::error(&node.request(request).await?).unwrap_or_default();
        if error.contains("NOPERM") || error.starts_with("ERR unknown command") {
            missing.push(*rules);
        }
    }
    Ok(missing)
}
