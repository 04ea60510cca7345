//! The ACL rules that a node's user lacks, for both planes.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use crate::cli::connection::Connection;
use crate::config::{Address, MasterConfig, Role};
use crate::net::Connector;
use crate::resp::codec::Frame;
use crate::sentinel::audit;

const TIMEOUT: Duration = Duration::from_secs(5);

/// ACL rules beyond those that a failover needs, and a command for each that changes nothing.
const OTHER_NEEDS: &[(&[&str], &[&str])] = &[
    (
        &["+client|setname"],
        &["CLIENT", "SETNAME", "standfast-check"],
    ),
    (&["+client|kill"], &["CLIENT", "KILL", "TYPE", "no-type"]),
    (&["+client|unblock"], &["CLIENT", "UNBLOCK", "0"]),
    (&["+client|tracking"], &["CLIENT", "TRACKING", "off"]),
    (&["+command"], &["COMMAND"]),
    (&["+script|load"], &["SCRIPT", "LOAD", "not a script"]),
    (&["+wait"], &["WAIT", "0", "0"]),
    (&["+swapdb"], &["SWAPDB", "no-database", "0"]),
    (
        &["+publish", "&__standfast__:*"],
        &["PUBLISH", "__standfast__:check", ""],
    ),
    (&["+acl|dryrun"], &["ACL", "DRYRUN", "default", "PING"]),
    // Last, because it ends the login.
    (&["+reset"], &["RESET"]),
];

pub(super) struct Prober<'a> {
    pub master: &'a MasterConfig,
    pub role: Role,
    pub connector: Connector,
}

impl Prober<'_> {
    pub async fn open(&self, address: &Address) -> io::Result<Connection> {
        Connection::open(&self.connector, address, self.master.credentials.as_ref()).await
    }

    /// The rules to add, as `ACL SETUSER` takes them.
    pub async fn missing(&self, address: &Address) -> io::Result<BTreeSet<String>> {
        let mut missing = self.for_control_plane(address).await?;
        let mut connection = self.open(address).await?;
        for (rules, command) in OTHER_NEEDS {
            if let Frame::Error(error) = connection.call(command).await?
                && (error.starts_with("NOPERM") || error.starts_with("ERR unknown command"))
            {
                missing.extend(rules.iter().map(ToString::to_string));
            }
        }
        Ok(missing)
    }

    async fn for_control_plane(&self, address: &Address) -> io::Result<BTreeSet<String>> {
        let (credentials, voter) = (self.master.credentials.as_ref(), self.role == Role::Voter);
        let audit = audit(&self.connector, address, credentials, voter);
        let commands = tokio::time::timeout(TIMEOUT, audit).await??.denied;
        let mut rules: BTreeSet<String> = commands.iter().map(|name| format!("+{name}")).collect();
        // These two are also refused for want of the channel.
        if rules.contains("+publish") || rules.contains("+subscribe") {
            rules.insert("&__sentinel__:hello".into());
        }
        Ok(rules)
    }
}
