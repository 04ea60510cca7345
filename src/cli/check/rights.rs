//! Whether a node's ACL allows what the proxy's user and the apps' users need.

use std::collections::BTreeSet;
use std::io;

use crate::cli::connection::{Connection, in_time};
use crate::config::{Address, MasterConfig, Role};
use crate::findings::rights::SERVING;
use crate::net::Connector;
use crate::resp::codec::{Frame, items, text};
use crate::sentinel::{denied, denied_to_control_plane};

/// How the proxy would log in to a master's nodes.
pub(super) struct NodeLogin<'a> {
    pub config: &'a MasterConfig,
    pub role: Role,
    pub connector: Connector,
}

impl NodeLogin<'_> {
    pub async fn open(&self, node: &Address) -> io::Result<Connection> {
        Connection::open(&self.connector, node, self.config.credentials.as_slice()).await
    }

    /// The rules to add, as `ACL SETUSER` takes them.
    pub async fn missing_rules(&self, node: &Address) -> io::Result<BTreeSet<&'static str>> {
        let mut control = self.open(node).await?;
        let mut missing = in_time(denied_to_control_plane(control.exchange(), self.role)).await?;
        missing.extend(in_time(denied(self.open(node).await?.exchange(), SERVING)).await?);
        Ok(missing.iter().flat_map(|rules| rules.split(' ')).collect())
    }

    /// Without a password, only the node knows whether the proxy's certificate names a user.
    pub async fn user(&self, node: &mut Connection) -> String {
        if let Some(login) = &self.config.credentials {
            return login.user().into();
        }
        match node.query(&["ACL", "WHOAMI"]).await {
            Ok(user) => text(&user),
            Err(_) if self.config.tls.is_some() => "<the certificate's user, or default>".into(),
            Err(_) => "default".into(),
        }
    }

    /// The apps' users whose writes would get no receipts. There are none if the node will not list
    /// its users: the running proxy then names each of them at that user's first write.
    pub async fn users_without_marks(&self, node: &mut Connection) -> io::Result<Vec<String>> {
        const MARK: [&str; 3] = ["PUBLISH", "__standfast__:mark:0", ""];
        let (own, mut found) = (self.user(node).await, Vec::new());
        if may_run(node, &own, &["ACL", "USERS"]).await? != Some(true) {
            return Ok(found);
        }
        for user in items(&node.call(&["ACL", "USERS"]).await?).iter().map(text) {
            let is_for_apps = (user != own || user == "default") && !is_off(node, &user).await?;
            if is_for_apps && may_run(node, &user, &MARK).await? == Some(false) {
                found.push(user);
            }
        }
        Ok(found)
    }
}

/// `None` if the node will not say.
async fn may_run(node: &mut Connection, user: &str, command: &[&str]) -> io::Result<Option<bool>> {
    let question = [&["ACL", "DRYRUN", user], command].concat();
    Ok(match node.call(&question).await? {
        Frame::Error(_) => None,
        answer => Some(text(&answer) == "OK"),
    })
}

async fn is_off(node: &mut Connection, user: &str) -> io::Result<bool> {
    let description = node.call(&["ACL", "GETUSER", user]).await?;
    let flags = items(&description).get(1).map_or(&[][..], items);
    Ok(flags.iter().any(|flag| text(flag) == "off"))
}
