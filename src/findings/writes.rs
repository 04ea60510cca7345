//! What makes writes wait longer than they need to, or leaves them without receipts.

use std::time::Duration;

use super::finding::{Finding, Kind, shell_word};
use super::rights;
use super::rights::PUBLISH_MARKS;

pub(crate) fn marks_forbidden(user: &str) -> Finding {
    let user = shell_word(user.replace(char::is_control, " "));
    let message = format!(
        "user {user} may not publish marks, so its writes get no receipts and wait longer for replicas"
    );
    let remedy = format!("Run on every node: `ACL SETUSER {user} {PUBLISH_MARKS}`.");
    Finding::new(Kind::MarksForbidden, message, remedy).about(user)
}

pub(crate) fn own_rights_missing(rules: &str) -> Finding {
    let message = "the proxy's own user lacks rights, so writes may get no receipts, or wait \
                   longer for replicas";
    let remedy = format!("Add `{rules}` to that user on every node.");
    Finding::new(Kind::MarksForbidden, message, remedy)
}

pub(crate) fn roll_call_forbidden() -> Finding {
    let message = "the proxy's own user lacks rights, so subscribers can miss messages when the \
                   master changes";
    let remedy = format!("Add `{}` to that user on every node.", rights::ROLL_CALL);
    Finding::new(Kind::RollCallForbidden, message, remedy)
}

pub(crate) fn distant_replicas(wait: Duration) -> Finding {
    let message = format!("writes wait {} ms for a replica", wait.as_millis());
    let remedy = "Run a replica nearer to the master and to this proxy. Or give distant replicas \
                  `replica-priority 0`, so that they are neither waited for nor promoted. Or set \
                  durability = \"async\", and accept that a failover can lose writes.";
    Finding::new(Kind::WritesWaitLong, message, remedy)
}
