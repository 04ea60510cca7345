//! What a node has been told to do, whether it obeyed, and whether it would.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use super::connection::CommandLink;
use crate::engine::command::{Command, Order, Reply};
use crate::engine::context::Context;
use crate::engine::time::Time;

/// `CONFIG REWRITE` blocks the node on its disk, so it waits until traffic has moved.
const REWRITE_DELAY: Duration = Duration::from_millis(100);
/// For how long a node that refused an order is passed over.
const REFUSAL_MEMORY: Duration = Duration::from_secs(5);
const REWRITE_RETRY: Duration = Duration::from_secs(5);
const AUDIT_RETRY: Duration = Duration::from_secs(10);
/// No role can be changed without these.
const VITAL_COMMANDS: [&str; 4] = ["multi", "exec", "slaveof", "client|kill"];

#[derive(Default)]
pub(in crate::engine) struct Orders {
    last: Option<SentOrder>,
    refusal: Option<(Time, String)>,
    /// When it last refused a transaction for lack of memory.
    out_of_memory_at: Option<Time>,
    rewrite_at: Option<Time>,
    /// Why its present role is not in its config file.
    rewrite_error: Option<String>,
    /// When a switchover turned its `replica-read-only` on, until that is undone.
    made_read_only_at: Option<Time>,
    /// Commands that its ACL denies us.
    denied: Vec<&'static str>,
    audit_at: Option<Time>,
}

#[derive(Clone, Copy)]
pub(in crate::engine) struct SentOrder {
    pub at: Time,
    pub obeyed: bool,
    kind: Discriminant<Order>,
}

impl SentOrder {
    pub fn is(&self, order: &Order) -> bool {
        self.kind == discriminant(order)
    }
}

impl Orders {
    /// `None` if it was refused, or its connection was lost before the reply came.
    pub fn last(&self) -> Option<SentOrder> {
        self.last
    }

    pub fn made_read_only_at(&self) -> Option<Time> {
        self.made_read_only_at
    }

    pub fn rewrite_error(&self) -> Option<&str> {
        self.rewrite_error.as_deref()
    }

    pub fn denied(&self) -> &[&'static str] {
        &self.denied
    }

    /// Why an order would fail, if it would.
    pub fn obstacle(&self, now: Time) -> Option<&str> {
        let is_vital = |name: &&str| VITAL_COMMANDS.contains(name);
        match &self.refusal {
            Some((at, reason)) if now < *at + REFUSAL_MEMORY => Some(reason),
            _ => (self.denied.iter().any(is_vital)).then_some("its ACL forbids role changes"),
        }
    }

    /// The node has stayed writable, so there is nothing to undo.
    pub fn forget_read_only(&mut self) {
        self.made_read_only_at = None;
    }

    pub fn audit_again(&mut self, now: Time) {
        self.audit_at = Some(now);
    }

    /// `denied` is `None` if the audit could not be completed.
    pub(super) fn handle_audit(&mut self, now: Time, denied: Option<Vec<&'static str>>) {
        let has_passed = denied.as_ref().is_some_and(Vec::is_empty);
        self.audit_at = (!has_passed).then_some(now + AUDIT_RETRY);
        if let Some(denied) = denied {
            self.denied = denied;
        }
    }

    pub(super) fn take_due_audit(&mut self, now: Time) -> bool {
        self.audit_at.take_if(|at| *at <= now).is_some()
    }

    pub(super) fn give(
        &mut self,
        context: &mut Context,
        connection: &mut CommandLink,
        order: Order,
    ) {
        debug_assert!(
            connection.is_identified(),
            "an order is meant for one process, so its run id must be known"
        );
        if matches!(order, Order::Promote | Order::Follow { .. }) {
            self.rewrite_at = Some(context.now + REWRITE_DELAY);
        }
        let (detaches, kind) = (order == Order::Detach, discriminant(&order));
        let command = match self.out_of_memory_at {
            Some(at) if context.now < at + REFUSAL_MEMORY => Command::PipelinedOrder(order),
            _ => Command::Order(order),
        };
        connection.send(context, command);
        if detaches {
            // A restart would otherwise send it back to the master that is being replaced.
            connection.send(context, Command::RewriteConfig);
        }
        self.last = Some(SentOrder {
            at: context.now,
            obeyed: false,
            kind,
        });
        connection.ask_since(context.now);
    }

    pub(super) fn set_read_only(
        &mut self,
        context: &mut Context,
        connection: &mut CommandLink,
        read_only: bool,
    ) {
        self.made_read_only_at = read_only.then_some(context.now);
        connection.send(context, Command::SetReadOnly(read_only));
        if read_only {
            connection.ask_since(context.now);
        } else {
            // The rewrite that followed its role change has put our setting into its file.
            connection.send(context, Command::RewriteConfig);
        }
    }

    pub(super) fn rewrite_if_due(&mut self, context: &mut Context, connection: &mut CommandLink) {
        if connection.link().is_open() && self.rewrite_at.is_some_and(|at| context.reached(at)) {
            self.rewrite_at = None;
            connection.send(context, Command::RewriteConfig);
        }
    }

    pub(super) fn handle_reply(&mut self, now: Time, sent: &Command, sent_at: Time, reply: Reply) {
        let is_out_of_memory = reply.error_code() == Some("OOM");
        if let Reply::Error(reason) = reply {
            if is_out_of_memory && matches!(sent, Command::Order(_)) {
                self.out_of_memory_at = Some(now);
            } else {
                self.refusal = Some((now, reason));
            }
            self.last = None;
        } else if let Some(order) = self.last.as_mut().filter(|order| order.at == sent_at) {
            order.obeyed = true;
            self.refusal = None;
        }
    }

    /// A failure is tried again, so that the role is saved as soon as an operator has mended it.
    pub(super) fn handle_rewrite(&mut self, now: Time, reply: Reply) {
        self.rewrite_error = match reply {
            Reply::Error(reason) => Some(reason),
            _ => None,
        };
        if self.rewrite_error.is_some() {
            self.rewrite_at.get_or_insert(now + REWRITE_RETRY);
        }
    }

    pub(super) fn handle_loss(&mut self) {
        self.last.take_if(|order| !order.obeyed);
    }

    pub(super) fn handle_new_process(&mut self, now: Time) {
        (self.refusal, self.rewrite_error) = (None, None);
        self.audit_again(now);
    }
}
