//! `--members`: a file that lists every voter with the node beside it, for a deployment that grows and shrinks.

use std::path::Path;

use super::address::{Address, REDIS_PORT, SENTINEL_PORT};
use super::error::{Error, Invalid};
use super::model::Config;
use super::text::read;

/// Each line is a host, or a voter's address and then a node's.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Members {
    voters: Vec<Address>,
    nodes: Vec<Address>,
}

impl Members {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (text, mut members) = (read(path)?, Self::default());
        for (number, line) in (1..).zip(text.lines()) {
            let added = members.add(line.split('#').next().unwrap_or_default());
            added.map_err(|cause| Error::new(path, None, format!("line {number}: {cause}")))?;
        }
        match members.voters.is_empty() {
            true => Err(Error::new(path, None, "it lists no host")),
            false => Ok(members),
        }
    }

    pub(super) fn apply_to(self, config: &mut Config) -> Result<(), Invalid> {
        let [master] = &mut config.masters[..] else {
            return Err(Invalid::new(
                "--members",
                "it lists the nodes of one master",
            ));
        };
        if master.has_default_quorum {
            master.quorum = self.voters.len() / 2 + 1;
        }
        let unnamed = Vec::from_iter(
            self.nodes
                .into_iter()
                .filter(|it| !master.nodes.contains(it)),
        );
        master.nodes.extend(unnamed);
        master.lists_all_nodes = true;
        config.sentinel.peers = self.voters;
        Ok(())
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        let (voter, node) = match Vec::from_iter(line.split_whitespace())[..] {
            [] => return Ok(()),
            [host] => (host, host),
            [voter, node] => (voter, node),
            _ => return Err("expected a host, or a voter's address and a node's".to_owned()),
        };
        let voter = Address::parse_or_port(voter, SENTINEL_PORT)?;
        let node = Address::parse_or_port(node, REDIS_PORT)?;
        if voter == node {
            return Err("with a port, give the voter's address and then the node's".to_owned());
        } else if self.voters.contains(&voter) {
            return Err(format!("{voter} is listed twice"));
        }
        self.voters.push(voter);
        self.nodes.push(node);
        Ok(())
    }
}
