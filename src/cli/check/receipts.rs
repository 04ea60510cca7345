//! Whether apps' writes would get receipts. Marks are sent as each app's own user.

use std::io;

use super::report::Report;
use crate::cli::connection::{Connection, items, text};
use crate::config::Address;
use crate::findings::writes;
use crate::resp::codec::Frame;

/// `own` is the proxy's user. A node that will not list its users to that one is not checked: the
/// running proxy names each user who lacks the right at that user's first write.
pub(super) async fn check(
    connection: &mut Connection,
    address: &Address,
    own: &str,
    report: &mut Report,
) -> io::Result<()> {
    if may_run(connection, own, &["ACL", "USERS"]).await? != Some(true) {
        return Ok(());
    }
    let users = connection.call(&["ACL", "USERS"]).await?;
    for user in items(&users).iter().map(text) {
        if user == own && user != "default" || is_off(connection, &user).await? {
            continue;
        }
        if may_run(connection, &user, &["PUBLISH", "__standfast__:mark:0", ""]).await?
            == Some(false)
        {
            let finding = writes::marks_forbidden(&user);
            report.warning(address, finding.message, finding.remedy);
        }
    }
    Ok(())
}

/// `None` if the node will not say.
async fn may_run(
    connection: &mut Connection,
    user: &str,
    command: &[&str],
) -> io::Result<Option<bool>> {
    let question = [&["ACL", "DRYRUN", user], command].concat();
    Ok(match connection.call(&question).await? {
        Frame::Error(_) => None,
        answer => Some(text(&answer) == "OK"),
    })
}

async fn is_off(connection: &mut Connection, user: &str) -> io::Result<bool> {
    let description = connection.call(&["ACL", "GETUSER", user]).await?;
    let flags = items(&description).get(1).map_or(&[][..], items);
    Ok(flags.iter().any(|flag| text(flag) == "off"))
}
