//! One Redis node: which process it is, what it last said, and what it was last told.

mod connection;
mod following;
mod hello_channel;
mod observation;
mod orders;

use std::time::Duration;

use connection::CommandLink;
pub(super) use connection::{FULL_INFO_PERIOD, Periods};
use following::Following;
use hello_channel::HelloChannel;
use observation::Observation;
use orders::Orders;

use super::command::{Audit, Command, Input, Loss, Order, Reply};
use super::context::{Action, Context, FarEnd};
use super::health::Liveness;
use super::history::History;
use super::id::Id;
use super::info::{Info, Segment};
use super::link::Upkeep;
use super::saved::SavedNode;
use super::sighting::Sighting;
use super::time::Time;
use crate::config::Address;

/// Names a node for as long as its group knows it, whatever its role and its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(pub(super) u64);

/// The public fields are parts that guard their own state.
pub(super) struct Node {
    id: NodeId,
    saved: SavedNode,
    /// The IP address that its name last led to.
    resolved: Option<Address>,
    /// Its name has led to another IP address since it last answered.
    has_moved: bool,
    /// Other addresses at which this very process has been met.
    aliases: Vec<Address>,
    /// It belongs to another deployment, and is left alone.
    foreign: bool,
    /// When it was last seen as a replica that only a person could promote. See `stranding`.
    stranded_at: Option<Time>,
    /// Its present process has said that it saves no snapshots.
    saves_nothing: bool,
    /// The last process that was seen to end while its host stayed up.
    exited: Option<Id>,
    pub connection: CommandLink,
    pub hellos: HelloChannel,
    pub observed: Observation,
    pub following: Following,
    pub orders: Orders,
}

impl Node {
    pub fn new(id: NodeId, saved: SavedNode) -> Self {
        Self {
            id,
            saved,
            resolved: None,
            has_moved: false,
            aliases: Vec::new(),
            foreign: false,
            stranded_at: None,
            saves_nothing: false,
            exited: None,
            connection: CommandLink::default(),
            hellos: HelloChannel::default(),
            observed: Observation::default(),
            following: Following::default(),
            orders: Orders::default(),
        }
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn saved(&self) -> &SavedNode {
        &self.saved
    }

    pub fn address(&self) -> &Address {
        &self.saved.address
    }

    /// Every address that leads to it. One may come twice.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        let others = self.resolved.iter().chain(&self.aliases);
        std::iter::once(self.address()).chain(others)
    }

    pub fn run_id(&self) -> Option<&Id> {
        self.observed.run_id()
    }

    pub fn health(&self) -> &Liveness {
        self.connection.health()
    }

    pub fn is_at(&self, address: &Address) -> bool {
        self.addresses().any(|own| own == address)
    }

    /// Whether another voter, which gave this address and run id, means this node.
    pub fn is_meant_by(&self, address: &Address, run_id: Option<&Id>) -> bool {
        let own = self.run_id().or(self.saved.member.as_ref());
        self.is_at(address) || run_id.is_some() && run_id == own
    }

    /// A master has listed it, and it has answered a voter as one of our nodes. Whatever may run
    /// `PSYNC` is listed, such as a sync tool, and so is an address that a replica announces wrongly.
    pub fn is_enrolled(&self) -> bool {
        self.saved.listed && self.saved.member.is_some()
    }

    /// It replicates or has replicated this master, so it could hold data or be promoted.
    pub fn is_counted(&self) -> bool {
        self.is_enrolled() && !self.is_surely_foreign()
    }

    /// Whether its present process has been seen to belong to this deployment.
    pub fn is_member(&self) -> bool {
        self.saved.member.as_ref() == self.run_id()
    }

    /// Whether its present process has been seen to catch up with the master.
    pub fn is_intact(&self) -> bool {
        self.saved.intact.as_ref() == self.run_id()
    }

    pub fn exited(&self) -> Option<&Id> {
        self.exited.as_ref()
    }

    pub fn is_foreign(&self) -> bool {
        self.foreign
    }

    /// Out of our sight, a stranger may have been adopted or replaced, and may hold writes.
    pub fn is_surely_foreign(&self) -> bool {
        self.foreign && self.connection.is_identified()
    }

    /// It is taken to have one until it says otherwise.
    pub fn has_config_file(&self) -> bool {
        self.observed.process().is_none_or(|it| it.has_config_file)
    }

    /// Whether its data may outlast its process.
    pub fn may_keep_disk(&self) -> bool {
        !self.saves_nothing || self.observed.process().is_none_or(|it| it.has_aof)
    }

    pub fn stranded_at(&self) -> Option<Time> {
        self.stranded_at
    }

    pub fn is_down(&self) -> bool {
        self.health().is_down()
    }

    /// Whether it said that it follows the master when it last answered.
    pub fn is_following(&self) -> bool {
        self.following.followed_at() == Some(self.observed.asked_at())
    }

    /// Its latest INFO, however old.
    pub fn info(&self) -> Option<&Info> {
        self.observed.info()
    }

    /// Its INFO, if that was asked for at `moment` or later, and after its last order.
    pub fn info_since(&self, moment: Time) -> Option<&Info> {
        self.last_info_since(moment.max(self.orders.last().map_or(moment, |order| order.at)))
    }

    /// Like `info_since`, though an order may have changed its role since.
    pub fn last_info_since(&self, moment: Time) -> Option<&Info> {
        let is_fresh = self.connection.is_identified() && self.observed.asked_at() >= moment;
        self.info().filter(|_| is_fresh)
    }

    /// The streams that it says it holds, and the one that it was last seen to hold.
    pub fn streams(&self) -> impl Iterator<Item = &Segment> {
        let last_seen = self.saved.sighting.iter().map(|seen| &seen.held);
        let held = self.info().into_iter().flat_map(Info::segments);
        held.chain(last_seen)
    }

    pub fn takes_orders(&self, now: Time) -> bool {
        !self.foreign && !self.observed.is_loading() && self.orders.obstacle(now).is_none()
    }

    pub fn mark_listed(&mut self) {
        self.saved.listed = true;
    }

    pub fn mark_was_master(&mut self) {
        self.saved.was_master = true;
    }

    /// Notes that the process which answers there belongs to this deployment.
    pub fn mark_member(&mut self) {
        self.saved.member = self.run_id().cloned().or(self.saved.member.take());
    }

    /// Takes another voter's word that a process of ours has answered there.
    pub fn vouch_for(&mut self, run_id: Id) {
        self.saved.member.get_or_insert(run_id);
    }

    /// Takes another voter's word for which process is intact.
    pub fn learn_intact(&mut self, run_id: Id) {
        self.saved.intact.get_or_insert(run_id);
    }

    pub fn mark_intact(&mut self) {
        self.saved.intact = self.run_id().cloned();
    }

    pub fn mark_overwritten(&mut self) {
        self.saved.intact = None;
    }

    pub fn mark_followed(&mut self, master: Address) {
        self.saved.followed = Some(master);
    }

    pub fn set_sighting(&mut self, sighting: Sighting) {
        self.saved.sighting = Some(sighting);
    }

    pub fn set_foreign(&mut self, foreign: bool) {
        self.foreign = foreign;
    }

    pub fn set_stranded_at(&mut self, at: Option<Time>) {
        self.stranded_at = at;
    }

    pub fn handle_audit(&mut self, now: Time, audit: Option<Audit>) {
        if let Some(audit) = &audit {
            self.saves_nothing = !audit.may_save_snapshots;
        }
        self.orders.handle_audit(now, audit.map(|it| it.denied));
    }

    pub fn handle_new_config(&mut self) {
        (self.following.sync, self.following.sighted_lag) = Default::default();
        self.hellos.timer.expire();
    }

    /// Takes over what is known of the same process under another address.
    pub fn absorb(&mut self, now: Time, twin: Self) {
        self.saved.listed |= twin.saved.listed;
        self.saved.was_master |= twin.saved.was_master;
        self.aliases.push(twin.saved.address);
        self.connection.ask_since(now);
    }

    /// The caller must have the voters' authority for it.
    pub fn give(&mut self, context: &mut Context, order: Order) {
        if order == Order::Promote {
            // It may restart as a master before we see it as one, and must not look like a stranger.
            self.mark_was_master();
        }
        self.following.sync.restart();
        self.orders.give(context, &mut self.connection, order);
    }

    /// Sets `replica-read-only`, on for a switchover and off again after it.
    pub fn set_read_only(&mut self, context: &mut Context, read_only: bool) {
        self.orders
            .set_read_only(context, &mut self.connection, read_only);
    }

    /// Keeps the command link open and the probes going.
    pub fn probe(&mut self, context: &mut Context, upkeep: Upkeep, periods: Periods) {
        if self.connection.link().is_overdue(context, upkeep) {
            self.disconnect(context);
        }
        self.connection
            .probe(context, upkeep, &self.saved.address, periods);
        self.orders.rewrite_if_due(context, &mut self.connection);
        let may_audit =
            self.connection.is_identified() && !self.observed.is_loading() && !self.foreign;
        if may_audit && self.orders.take_due_audit(context.now) {
            let (master, address) = (upkeep.master.clone(), self.address().clone());
            context.actions.push_back(Action::Audit { master, address });
        }
    }

    /// Keeps the hello channel open, and says a hello on it when that is due. Hellos are neither
    /// heard nor said on a stranger, whose own voters may use the same master's name.
    pub fn exchange_hellos(&mut self, context: &mut Context, upkeep: Upkeep) {
        let link = &mut self.hellos.link;
        if self.foreign || link.is_overdue(context, upkeep) {
            link.close(context);
        }
        if !self.foreign && self.connection.is_identified() {
            link.dial(context, upkeep, &self.saved.address, FarEnd::Node);
            self.hellos
                .say_if_due(context, &mut self.connection, upkeep);
        }
    }

    /// Returns an INFO, and when it was asked for. Files all else.
    pub fn handle_input(
        &mut self,
        context: &mut Context,
        input: Input,
    ) -> Option<(Box<Info>, Time)> {
        match input {
            Input::Accepted => self.connection.handle_accepted(),
            Input::Opened { local, remote } => {
                self.connection.handle_opened(context.now, local);
                self.hellos.link.retry_soon();
                self.has_moved = self.resolved.replace(remote) != self.resolved;
            }
            Input::Closed(loss) => {
                // A host that reboots refuses connections too, but is silent first.
                if loss == Loss::Refused && self.health().is_responsive(context) {
                    self.exited = self.run_id().cloned();
                }
                self.connection.handle_closed_by_node(&loss);
                self.handle_loss(context.now, &loss);
            }
            Input::Reply(reply) => return self.handle_reply(context, reply),
            Input::Hello(_) | Input::Switch => {}
        }
        None
    }

    fn handle_reply(&mut self, context: &mut Context, reply: Reply) -> Option<(Box<Info>, Time)> {
        match (self.connection.handle_reply(context.now)?, reply) {
            ((Command::Ping, _), reply) => {
                let is_loading = reply.error_code() == Some("LOADING");
                if self.observed.is_loading() && !is_loading {
                    // What it said while it was loading described no data.
                    self.connection.identify_again(context.now);
                }
                self.observed.set_loading(context.now, is_loading);
                self.connection.handle_pong(context, reply.error_code());
            }
            ((sent @ (Command::Order(_) | Command::PipelinedOrder(_)), sent_at), reply) => {
                self.orders.handle_reply(context.now, &sent, sent_at, reply);
            }
            ((Command::RewriteConfig, _), reply) if self.has_config_file() => {
                self.orders.handle_rewrite(context.now, reply);
            }
            ((Command::Info(_), asked_at), Reply::Info(info)) => return Some((info, asked_at)),
            ((_, asked_at), Reply::Pulse(pulse)) => self.connection.handle_pulse(asked_at, pulse),
            ((Command::Info(_), _), Reply::Error(reason)) if !reason.starts_with("BUSY") => {
                self.connection.complain(reason);
            }
            _ => {}
        }
        None
    }

    /// Returns whether another process answers here than before.
    pub fn handle_info(&mut self, now: Time, asked_at: Time, info: Info) -> bool {
        let new_run_id = info.process.as_ref().map(|process| &process.run_id);
        let is_new_process = new_run_id.is_some() && new_run_id != self.run_id();
        let has_restarted = is_new_process && self.run_id().is_some();
        if is_new_process {
            self.aliases.clear();
            (self.foreign, self.saves_nothing) = (false, false);
            self.following.handle_new_process();
            self.orders.handle_new_process(now);
        }
        if let Some(upstream) = &info.upstream {
            self.saved.priority = upstream.priority;
        }
        self.connection.handle_info(now, info.process.is_some());
        let saw_start = self.connection.has_exited() && !self.has_moved;
        self.observed.handle_info(now, asked_at, info, saw_start);
        has_restarted
    }

    /// Whether `info` shows a replica without its keys, though replication has deleted none.
    pub fn is_flushed_in(&self, info: &Info, history: &History) -> bool {
        self.info().is_some_and(|before| {
            let has_stood_still = history.position(before) == history.position(info);
            let has_lost_keys = self.observed.keys() > 0 && info.keys() == Some(0);
            !before.is_master() && has_lost_keys && has_stood_still
        })
    }

    /// Time in which this process stood still is not held against the node.
    pub fn excuse(&mut self, stall: Duration) {
        self.connection.excuse(stall);
        self.hellos.link.excuse(stall);
    }

    pub fn close(&mut self, context: &mut Context) {
        self.disconnect(context);
        self.hellos.link.close(context);
    }

    fn disconnect(&mut self, context: &mut Context) {
        self.connection.close(context);
        self.handle_loss(context.now, &Loss::Broken);
    }

    fn handle_loss(&mut self, now: Time, loss: &Loss) {
        self.connection.handle_loss(now, loss);
        self.orders.handle_loss();
    }
}
