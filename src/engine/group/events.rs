//! Puts what happens into Sentinel's words.

use super::{Group, MASTER};
use crate::config::Address;
use crate::engine::context::{Context, Notice};
use crate::engine::peer::Peer;

impl Group {
    pub(super) fn describe(&self, index: usize) -> String {
        let address = self.nodes[index].address();
        match index {
            MASTER => format!("master {} {}", self.name, spaced(address)),
            _ => format!("slave {address} {} {}", spaced(address), self.suffix()),
        }
    }

    pub(super) fn describe_peer(&self, peer: &Peer) -> String {
        let id = peer.id.as_deref().unwrap_or("?");
        format!("sentinel {id} {} {}", spaced(&peer.address), self.suffix())
    }

    fn suffix(&self) -> String {
        format!("@ {} {}", self.name, spaced(self.master().address()))
    }

    pub(super) fn emit(
        &self,
        context: &mut Context,
        name: &'static str,
        payload: String,
        detail: Option<String>,
    ) {
        context.emit(Notice {
            name,
            payload,
            detail,
            master: Some(self.name.clone()),
        });
    }

    pub(super) fn emit_node(&self, context: &mut Context, name: &'static str, index: usize) {
        self.emit(context, name, self.describe(index), None);
    }

    pub(super) fn emit_peer(&self, context: &mut Context, name: &'static str, peer: &Peer) {
        self.emit(context, name, self.describe_peer(peer), None);
    }
}

pub(super) fn spaced(address: &Address) -> String {
    format!("{} {}", address.host(), address.port())
}
