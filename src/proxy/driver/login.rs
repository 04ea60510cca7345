//! Turns a connection that has the proxy's own login into one that has a client's.

use std::io;

use bytes::Bytes;

use crate::net::Exchange;
use crate::proxy::identity::{Credentials, Identity};
use crate::proxy::session::Failure;
use crate::resp::{codec, parse_integer, view};

/// Why a connection could not be made ready.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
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

#[derive(PartialEq, Eq)]
pub(super) enum LoggedIn {
    /// With the id by which the node knows the connection.
    Wholly(Option<u64>),
    /// The user may not SELECT the client's database.
    WithoutDatabase,
}

/// What an error in reply to a client's stored AUTH, HELLO or SELECT means.
pub(super) fn login_failure(error: Bytes) -> Failure {
    match view::is_temporary_error(&error) {
        true => Failure::Rejected(error),
        false => Failure::Credentials,
    }
}

/// `has_own_login` says that the proxy has a password or a certificate.
pub(super) async fn log_in(
    exchange: &mut Exchange,
    identity: &Identity,
    has_own_login: bool,
) -> Result<LoggedIn, ConnectError> {
    // RESET is sent even if the proxy knows of no login, because a TLS tunnel may have presented a
    // certificate. It goes first, because a failed AUTH gets no reply while another is unread.
    let opening = ["HELLO", "RESET"].map(|name| codec::command(&[name]));
    exchange.send(&opening).await?;
    let (hello, reset) = (exchange.reply().await?, exchange.reply().await?);
    if has_own_login && view::is_error(&reset) {
        return Err(ConnectError::Final(Failure::Rejected(reset)));
    }
    let steps = [
        identity.credentials.auth_command(),
        identity.protocol.hello_command(),
        identity.select_command(),
    ];
    let steps: Vec<_> = steps.into_iter().flatten().collect();
    // The client was let in without a password, which the node may have come to need since.
    let is_anonymous = identity.credentials == Credentials::Anonymous;
    let probe = (has_own_login && is_anonymous).then(|| codec::command(&["PING"]));
    let mut replies = exchange.call(&[&steps, probe.as_slice()].concat()).await?;
    // The probe may fail for other reasons, which the client's own requests will meet too.
    replies.pop_if(|reply| probe.is_some() && !reply.starts_with(b"-NOAUTH"));
    match replies.into_iter().find(|reply| view::is_error(reply)) {
        None => Ok(LoggedIn::Wholly(connection_id_in(&hello))),
        Some(denial) if denial.starts_with(b"-NOPERM ") => Ok(LoggedIn::WithoutDatabase),
        Some(error) => Err(ConnectError::Final(login_failure(error))),
    }
}

/// A client keeps its database when it becomes a user who may not SELECT. `exchange` still has the
/// proxy's login, which the client's own replaces in the last step. Returns the connection's id.
pub(super) async fn select_and_log_in(
    exchange: &mut Exchange,
    identity: &Identity,
) -> Result<Option<u64>, ConnectError> {
    let hello = exchange.ask(codec::command(&["HELLO"])).await?;
    let login = identity.credentials.auth_command();
    let login = login.ok_or(ConnectError::Final(Failure::Credentials))?;
    let steps = [
        identity.protocol.hello_command(),
        identity.select_command(),
        Some(login),
    ];
    for step in steps.into_iter().flatten() {
        let reply = exchange.ask(step).await?;
        if view::is_error(&reply) {
            return Err(ConnectError::Final(login_failure(reply)));
        }
    }
    Ok(connection_id_in(&hello))
}

/// Unlike `CLIENT ID`, `HELLO` needs no permission.
fn connection_id_in(hello: &[u8]) -> Option<u64> {
    let mut fields = view::elements(hello).map(view::text);
    fields.find(|field| *field == Some(b"id"))?;
    parse_integer(fields.next()??)?.try_into().ok()
}
