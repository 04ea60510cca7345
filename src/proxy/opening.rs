//! The dialogues that make a new connection ready: one verifies the node, and one logs a client in.
//!
//! Each is a function from the replies so far to the next step, so the driver and the simulator run
//! the same rules. The caller begins with no replies, and calls again after each one.

#![deny(clippy::disallowed_types)]

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::identity::{Credentials, Identity, Locality};
use super::session::{Failure, Tier};
use crate::resp::view::{self, quote};
use crate::resp::{InfoFields, codec, parse_integer};

/// The time between two attempts to connect to a node that fails.
pub(crate) const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

/// The next step of a dialogue.
pub(crate) enum Opening<Outcome> {
    /// Send these commands, if there are any, and read one reply.
    Ask(Vec<Bytes>),
    Done(Outcome),
}

/// Why a connection could not be made ready.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The node is not what the route says, or not yet.
    #[error("{0}")]
    Unfit(String),
    /// The login does not work, or may not ask which process this is.
    #[error("the login is refused: {0}")]
    LoginRefused(String),
    /// Trying again would not help.
    #[error("the node turned the connection down")]
    Final(Failure),
}

pub(crate) struct Verified {
    /// The reply to `INFO replication`.
    pub replication: Bytes,
    /// Redis 6.2 lets only an authorised user RESET.
    pub reset_needs_login: bool,
}

pub(crate) enum LoggedIn {
    /// With the id by which the node knows the connection.
    Wholly(Option<u64>),
    /// The user may not SELECT the client's database.
    WithoutDatabase,
}

/// Shows, under `login`, that the node is the process `run_id` and can serve in `role`.
///
/// It ends with `None` if the node is busy with a script. Such a node cannot be verified, but SCRIPT
/// KILL must reach it. That is safe, because only a node that was already given traffic runs a script.
pub(crate) fn verify(
    run_id: &str,
    role: Tier,
    login: &Credentials,
    locality: Locality,
    replies: &[Bytes],
) -> Result<Opening<Option<Verified>>, ConnectError> {
    let auth = login.auth_command();
    let Some(first) = replies.first() else {
        let questions =
            [&["INFO", "server"][..], &["INFO", "replication"], &["PING"]].map(codec::command);
        return Ok(Opening::Ask([auth.as_slice(), &questions].concat()));
    };
    // The node closes the connection after either of these, so no other reply will come.
    if first.starts_with(b"-ERR max number of clients") {
        return Err(ConnectError::Final(Failure::Rejected(first.clone())));
    } else if first.starts_with(b"-DENIED ") && locality == Locality::Remote {
        return Err(ConnectError::Final(Failure::Denied(first.clone())));
    }
    let [server, replication, pong] = &replies[auth.as_slice().len()..] else {
        return Ok(Opening::Ask(Vec::new()));
    };
    let is_master = InfoFields::of_reply(replication).text("role") == Some("master");
    // It is INFO's reply that counts, since a refused AUTH does no harm if the node needs no password.
    let flaw = if server.starts_with(b"-NOAUTH") || server.starts_with(b"-NOPERM") {
        let refusal = Some(first).filter(|it| it.starts_with(b"-WRONGPASS"));
        return Err(ConnectError::LoginRefused(quote(refusal.unwrap_or(server))));
    } else if server.starts_with(b"-BUSY ") || replication.starts_with(b"-BUSY ") {
        return Ok(Opening::Done(None));
    } else if view::is_error(server) {
        format!("INFO is refused: {}", quote(server))
    } else if !is_process(server, run_id) {
        "the node has restarted".into()
    } else if role == Tier::Master && !is_master {
        "the node is not a master".into()
    } else if pong.starts_with(b"-LOADING") || pong.starts_with(b"-MASTERDOWN") {
        quote(pong)
    } else {
        let version = InfoFields::of_reply(server).text("redis_version");
        return Ok(Opening::Done(Some(Verified {
            replication: replication.clone(),
            reset_needs_login: version.is_none_or(|version| version.starts_with("6.")),
        })));
    };
    Err(ConnectError::Unfit(flaw))
}

/// Whether this reply to `INFO server` comes from the process `run_id`.
pub(crate) fn is_process(server: &[u8], run_id: &str) -> bool {
    InfoFields::of_reply(server).text("run_id") == Some(run_id)
}

/// Turns a connection that has the proxy's own login into one that has a client's. `has_own_login`
/// says that the proxy has a password or a certificate.
pub(crate) fn log_in(
    identity: &Identity,
    has_own_login: bool,
    replies: &[Bytes],
) -> Result<Opening<LoggedIn>, ConnectError> {
    // RESET is sent even if the proxy knows of no login, because a TLS tunnel may have presented a
    // certificate. AUTH waits for its reply, because a failed AUTH gets none while another is unread.
    let [hello, reset, replies @ ..] = replies else {
        let opening = ["HELLO", "RESET"].map(|name| codec::command(&[name]));
        return Ok(pipeline(opening.into(), replies));
    };
    if has_own_login && view::is_error(reset) {
        return Err(ConnectError::Final(Failure::Rejected(reset.clone())));
    }
    // The client was let in without a password, which the node may have come to need since.
    let probes = has_own_login && identity.credentials == Credentials::Anonymous;
    let steps = [
        identity.credentials.auth_command(),
        identity.protocol.hello_command(),
        identity.select_command(),
        probes.then(|| codec::command(&["PING"])),
    ];
    let steps: Vec<_> = steps.into_iter().flatten().collect();
    if replies.len() < steps.len() {
        return Ok(pipeline(steps, replies));
    }
    // The probe may fail for other reasons, which the client's own requests will meet too.
    let replies = match replies {
        [others @ .., probe] if probes && !probe.starts_with(b"-NOAUTH") => others,
        all => all,
    };
    match replies.iter().find(|reply| view::is_error(reply)) {
        None => Ok(Opening::Done(LoggedIn::Wholly(connection_id_in(hello)))),
        Some(denial) if denial.starts_with(b"-NOPERM ") => {
            Ok(Opening::Done(LoggedIn::WithoutDatabase))
        }
        Some(error) => Err(ConnectError::Final(login_failure(error.clone()))),
    }
}

/// A client keeps its database when it becomes a user who may not SELECT. So this selects under the
/// proxy's login, and presents the client's last. It ends with the connection's id.
pub(crate) fn select_and_log_in(
    identity: &Identity,
    replies: &[Bytes],
) -> Result<Opening<Option<u64>>, ConnectError> {
    let [hello, replies @ ..] = replies else {
        return Ok(Opening::Ask(vec![codec::command(&["HELLO"])]));
    };
    let login = identity.credentials.auth_command();
    let login = login.ok_or(ConnectError::Final(Failure::Credentials))?;
    if let Some(error) = replies.last().filter(|reply| view::is_error(reply)) {
        return Err(ConnectError::Final(login_failure(error.clone())));
    }
    let steps = [identity.protocol.hello_command(), identity.select_command()];
    let mut steps = steps.into_iter().flatten().chain([login]);
    Ok(match steps.nth(replies.len()) {
        Some(step) => Opening::Ask(vec![step]),
        None => Opening::Done(connection_id_in(hello)),
    })
}

/// What an error in reply to a client's stored AUTH, HELLO or SELECT means.
pub(crate) fn login_failure(error: Bytes) -> Failure {
    match view::is_temporary_error(&error) {
        true => Failure::Rejected(error),
        false => Failure::Credentials,
    }
}

/// Sends `commands` together, unless they have begun to get their `replies`.
fn pipeline<Outcome>(mut commands: Vec<Bytes>, replies: &[Bytes]) -> Opening<Outcome> {
    commands.retain(|_| replies.is_empty());
    Opening::Ask(commands)
}

/// Unlike `CLIENT ID`, `HELLO` needs no permission.
fn connection_id_in(hello: &[u8]) -> Option<u64> {
    let mut fields = view::elements(hello).map(view::text);
    fields.find(|field| *field == Some(b"id"))?;
    parse_integer(fields.next()??)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::identity::Protocol;
    use crate::resp::Arguments;

    /// Returns each write as the names of its commands, and the outcome.
    fn run<T>(
        dialogue: impl Fn(&[Bytes]) -> Result<Opening<T>, ConnectError>,
        replies: &[&str],
    ) -> (Vec<String>, Result<T, ConnectError>) {
        let replies: Vec<Bytes> = replies
            .iter()
            .map(|it| format!("{it}\r\n").into())
            .collect();
        let name = |command: &Bytes| {
            Arguments::new(command)
                .next()
                .unwrap()
                .escape_ascii()
                .to_string()
        };
        let mut writes = Vec::new();
        for read in 0.. {
            match dialogue(&replies[..read]) {
                Ok(Opening::Ask(commands)) if commands.is_empty() => {}
                Ok(Opening::Ask(commands)) => {
                    writes.push(Vec::from_iter(commands.iter().map(name)).join(" "))
                }
                Ok(Opening::Done(outcome)) => return (writes, Ok(outcome)),
                Err(error) => return (writes, Err(error)),
            }
        }
        unreachable!()
    }

    #[test]
    fn only_the_routed_master_is_verified_and_in_one_round_trip() {
        let login = Credentials::password(b"proxy", b"secret");
        let (server, master) = ("$8\r\nrun_id:a", "$11\r\nrole:master");
        for (replies, expected) in [
            (&["-WRONGPASS x", server, master, "+PONG"][..], "verified"),
            (&["+OK", "-BUSY x", "-BUSY x", "-BUSY x"], "busy"),
            (&["+OK", "$8\r\nrun_id:b", master, "+PONG"], "restarted"),
            (
                &["+OK", server, "$10\r\nrole:slave", "+PONG"],
                "not a master",
            ),
            (&["+OK", server, master, "-LOADING x"], "LOADING"),
            (
                &["-WRONGPASS x", "-NOAUTH x", "-NOAUTH x", "-NOAUTH x"],
                "WRONGPASS",
            ),
            (
                &["-ERR max number of clients reached"],
                "turned the connection down",
            ),
        ] {
            let (writes, outcome) = run(
                |it| verify("a", Tier::Master, &login, Locality::Local, it),
                replies,
            );
            let outcome = outcome.map_or_else(
                |it| it.to_string(),
                |it| it.map_or("busy", |_| "verified").into(),
            );
            assert_eq!(writes, ["AUTH INFO INFO PING"]);
            assert!(outcome.contains(expected), "{outcome}");
        }
    }

    #[test]
    fn a_user_who_may_not_select_gets_its_database_before_its_login() {
        let identity = Identity {
            credentials: Credentials::password(b"app", b"secret"),
            database: 1,
            protocol: Protocol::Resp3,
            locality: Locality::Local,
        };
        let hello = "*2\r\n+id\r\n:7";
        let (writes, outcome) = run(
            |it| log_in(&identity, true, it),
            &[hello, "+RESET", "+OK", "+OK", "-NOPERM x"],
        );
        assert_eq!(writes, ["HELLO RESET", "AUTH HELLO SELECT"]);
        assert!(matches!(outcome, Ok(LoggedIn::WithoutDatabase)));
        let (writes, id) = run(
            |it| select_and_log_in(&identity, it),
            &[hello, "+OK", "+OK", "+OK"],
        );
        assert_eq!(writes, ["HELLO", "HELLO", "SELECT", "AUTH"]);
        assert_eq!(id.unwrap(), Some(7));
    }
}
