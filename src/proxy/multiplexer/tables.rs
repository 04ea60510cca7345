//! The multiplexer's interface: events in, wakes and tasks out.

use std::cell::LazyCell;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::bypass::Bypass;
use super::client::{Client, Clients};
use super::delivery::{Broken, ReplyReader};
use super::fanout::Fanout;
use super::notices::Notices;
use super::parcel::{Parcel, SocketOf, UnreadReplies};
use super::resources::{Resources, Task, Usage};
use super::search;
use super::suspension::{self, Obstacle};
use super::turn::{ClientIo, Turn};
use super::visit::{Arrival, Listing};
use crate::apps::{Found, Query};
use crate::config::MasterConfig;
use crate::findings::Finding;
use crate::proxy::backend::{
    Backend, BackendId, ClientId, Link, LinkEvent, LinkUsers, Nodes, Recipient,
};
use crate::proxy::buffer::Outbox;
use crate::proxy::exchanges::{ExchangeId, ExchangeOwner, Exchanges};
use crate::proxy::identity::Locality;
use crate::proxy::roll_call::{Roll, Rolls};
use crate::proxy::session::{Failure, LinkId, LinkLoss, Pressure, Session, Tier, Time};
use crate::proxy::shared::SharedState;
use crate::route::{Route, Target};
use crate::top::{Report, Viewer};

/// Whose turn is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wake {
    Client(ClientId),
    /// A closed link is woken too, so that its socket is dropped.
    Link(LinkId),
    /// A connection of the proxy's own has commands to send, or was closed.
    Exchange(ExchangeId),
    /// `poll_timeout` has become earlier.
    Timer,
}

/// After any other call, drain `poll_wake`: it also tells clients of the links that they have lost.
pub(crate) struct Multiplexer {
    clients: Clients,
    resources: Resources,
    woken: VecDeque<ClientId>,
}

/// The worker as a whole.
impl Multiplexer {
    /// `seed` must differ from that of every other worker, of any proxy.
    pub fn new(config: &MasterConfig, shared: Arc<SharedState>, seed: u64) -> Self {
        Self {
            clients: Clients::with_key(),
            resources: Resources::new(config, shared, seed),
            woken: VecDeque::new(),
        }
    }

    pub fn configure(&mut self, config: &MasterConfig) {
        self.resources.configure(config);
    }

    /// What an operator should mend.
    pub fn findings(&self) -> Vec<Finding> {
        self.resources.findings()
    }

    /// What has happened since `viewer` last looked. `None` if too many are looking.
    pub fn top(&mut self, viewer: Viewer, now: Time) -> Option<Report> {
        self.resources.sampler.look(viewer, now)
    }

    pub fn nodes(&self) -> &Nodes {
        &self.resources.nodes
    }

    pub fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    #[inline]
    pub fn poll_wake(&mut self) -> Option<Wake> {
        if self.resources.confirmer.has_event() {
            self.notices().carry_out_rulings();
        }
        while let Some(event) = self.resources.links.poll_event() {
            match event {
                LinkEvent::Due(link) => return Some(Wake::Link(link)),
                LinkEvent::Connected(link, users) => self.notices().note_link(link, users, None),
                LinkEvent::Lost(loss, users) => self.handle_loss(&loss, users),
            }
        }
        if self.resources.cache.has_answer() {
            self.notices().deliver_cached();
        }
        let Resources {
            confirmer,
            roll_call,
            ..
        } = &mut self.resources;
        (self.woken.pop_front().map(Wake::Client))
            .or_else(|| confirmer.exchanges().poll_wake().map(Wake::Exchange))
            .or_else(|| roll_call.exchanges().poll_wake().map(Wake::Exchange))
            .or_else(|| (confirmer.poll_due() || roll_call.poll_due()).then_some(Wake::Timer))
    }

    #[inline]
    pub fn poll_task(&mut self) -> Option<Task> {
        self.resources.poll_task()
    }

    /// When to call `handle_timeout`. Ask again after that, and at `Wake::Timer`.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.resources.poll_timeout()
    }

    pub fn handle_timeout(&mut self, now: Time) {
        let Resources {
            environment,
            nodes,
            links,
            confirmer,
            roll_call,
            ..
        } = &mut self.resources;
        nodes.handle_timeout(now, links);
        confirmer.handle_timeout(now, nodes);
        if roll_call.poll_timeout().is_some_and(|due| due <= now) {
            let mut unmoved = Rolls::new();
            for client in self
                .clients
                .values()
                .take_while(|_| roll_call.is_under_way())
            {
                unmoved.extend(client.unmoved_rolls(nodes.master()));
            }
            roll_call.handle_timeout(now, unmoved, &environment.shared.metrics);
            if nodes.set_embargo(roll_call.embargo()) {
                self.wake_clients();
            }
        }
    }

    pub fn handle_route(&mut self, route: &Route, now: Time) {
        if self.resources.follow(route, now) {
            self.wake_clients();
        }
    }

    /// A new connection has shown that the node is what the route says, with this `INFO replication`.
    pub fn handle_node_verified(&mut self, backend: BackendId, report: &[u8]) {
        self.resources.nodes.set_distrusted(backend, false);
        self.resources
            .confirmer
            .handle_node_verified(backend, report);
    }

    /// Says whether the latest attempt to connect failed. Returns whether the node has only now
    /// begun to fail.
    pub fn handle_connect_outcome(&mut self, backend: BackendId, has_failed: bool) -> bool {
        let begins = self.resources.nodes.set_failing(backend, has_failed) && has_failed;
        if begins {
            self.wake_clients();
        }
        begins
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&mut self, now: Time) {
        let mut usage = Usage::default();
        for client in self.clients.values_mut() {
            client.sweep(&mut self.resources.pools, now);
            usage.rolls.extend(client.rolls());
            usage.backends.extend(client.assignment().backend());
            usage.pools.extend(client.assignment().pool());
        }
        let pools = BTreeSet::from_iter(usage.pools.iter().copied());
        self.resources.sweep(usage, now);
        for pool in pools {
            self.bypass().handle_stuck(pool);
        }
    }

    /// Each client is closed as soon as it has nothing under way.
    pub fn begin_shutdown(&mut self) {
        self.resources.environment.settings.shutting_down = true;
        for client in self.clients.values_mut() {
            client.session().handle_shutdown();
            // Its link may be held, and now be read for the sake of a pop.
            if let Some(link) = client.link() {
                self.resources.links.wake(link);
            }
        }
        self.wake_clients();
    }

    /// Closes every link.
    pub fn abandon(&mut self) {
        self.resources.nodes.abandon(&mut self.resources.links);
        self.resources.confirmer.handle_route(&self.resources.nodes);
        self.resources.roll_call.abandon();
    }

    #[cold]
    fn handle_loss(&mut self, loss: &LinkLoss, users: LinkUsers) {
        let Resources { cache, links, .. } = &mut self.resources;
        match users {
            LinkUsers::Feed => self.fanout(loss.link).handle_loss(&loss.failure),
            LinkUsers::Tracker => cache.handle_loss(loss, links),
            users => self.notices().note_link(loss.link, users, Some(loss)),
        }
    }

    fn wake_clients(&mut self) {
        self.woken.extend(self.clients.keys());
    }

    #[cold]
    fn bypass(&mut self) -> Bypass<'_> {
        Bypass {
            clients: &mut self.clients,
            resources: &mut self.resources,
            woken: &mut self.woken,
        }
    }

    fn notices(&mut self) -> Notices<'_> {
        Notices {
            clients: &mut self.clients,
            resources: &mut self.resources,
            woken: &mut self.woken,
        }
    }

    fn fanout(&mut self, feed: LinkId) -> Fanout<'_> {
        Fanout {
            feed,
            clients: &mut self.clients,
            resources: &mut self.resources,
            woken: &mut self.woken,
        }
    }
}

/// Clients.
impl Multiplexer {
    /// `port` is the one that the client connected to.
    pub fn add_client(&mut self, port: Tier, arrival: Arrival) -> ClientId {
        let metrics = &self.resources.environment.shared.metrics;
        metrics.accepted.inc();
        metrics.clients.inc();
        let id = (self.clients).insert_with_key(|id| Box::new(Client::new(id, port, arrival)));
        if port == Tier::Master {
            self.resources.roll_call.note_client(Roll::Clients);
        }
        if self.resources.environment.settings.shutting_down {
            self.clients[id].session().handle_shutdown();
        }
        id
    }

    pub fn remove_client(&mut self, id: ClientId) {
        if let Some(client) = self.clients.remove(id) {
            client.close(&mut self.resources);
            self.resources.environment.shared.metrics.clients.dec();
        }
    }

    /// Reads, sends what can be sent, and writes.
    #[inline]
    pub fn turn(&mut self, id: ClientId, io: &mut impl ClientIo) -> Turn {
        self.clients[id].turn(io, &mut self.resources)
    }

    pub fn locality(&mut self, id: ClientId) -> Locality {
        self.clients[id].session().identity().locality
    }

    /// Whether the client's next request is one that does not block.
    pub fn awaits_prompt_answer(&mut self, id: ClientId) -> bool {
        let client = self.clients.get_mut(id);
        client.is_some_and(|client| client.session().overview().awaits_prompt_answer())
    }

    /// A connection is free for the client's handshake. Returns the answer if Redis need not be asked.
    pub fn begin_handshake(&mut self, id: ClientId) -> Option<Bytes> {
        self.clients[id].begin_handshake(&mut self.resources)
    }

    /// Give the client a turn after this.
    pub fn handle_handshake(&mut self, id: ClientId, answer: Result<Bytes, Failure>) {
        self.clients[id].handle_handshake(answer, &mut self.resources);
    }

    /// The oldest of the apps that `query` means. It closes them if it says so.
    pub fn find_apps(&mut self, query: &Query, listing: &Listing) -> Found {
        search::find_apps(
            query,
            listing,
            &mut self.clients,
            &self.resources,
            &mut self.woken,
        )
    }

    /// Answers a `Task::FindApps`. `closes` says that the query has also closed these apps.
    pub fn handle_apps(&mut self, id: ClientId, found: &Found, closes: bool) {
        if let Some(client) = self.clients.get_mut(id) {
            let is_killed = closes && found.apps.iter().any(|app| app.id == client.app_id());
            let (session, mut cx) =
                client.enter(&self.resources.environment, &self.resources.nodes);
            session.handle_apps(found, is_killed, &mut cx);
            self.woken.push_back(id);
        }
    }

    /// The client has held up a link for too long by not reading.
    pub fn handle_overflow(&mut self, id: ClientId) {
        let (session, mut cx) =
            self.clients[id].enter(&self.resources.environment, &self.resources.nodes);
        session.handle_overflow(&mut cx);
        self.woken.push_back(id);
    }
}

/// The hand-over to another process.
impl Multiplexer {
    /// While no client is read, what is under way comes to an end.
    pub fn pause_intake(&mut self, is_paused: bool) {
        self.resources.environment.settings.pauses_intake = is_paused;
        if !is_paused {
            return self.wake_clients();
        }
        let slow_readers = self.clients.values().filter(|it| it.is_slow_reader());
        for link in slow_readers.filter_map(|it| it.link()) {
            self.resources.links.wake(link);
        }
    }

    /// `None` if the clients can be suspended now.
    pub fn obstacle(&self) -> Option<Obstacle> {
        suspension::find_obstacle(&self.clients, &self.resources)
    }

    /// Each parcel comes with those whose sockets must go along. Nothing changes here.
    pub fn suspend(
        &self,
        unread: impl Fn(LinkId) -> UnreadReplies,
    ) -> Vec<(Parcel<&Session>, Vec<SocketOf>)> {
        suspension::suspend(&self.clients, &self.resources, unread)
    }

    /// Returns whose the parcel's sockets are. Pass on the route before any of them gets a turn.
    pub fn resume(&mut self, parcel: Parcel) -> Vec<SocketOf<UnreadReplies>> {
        let sockets = suspension::resume(parcel, &mut self.clients, &mut self.resources);
        self.resources.roll_call.note_client(Roll::Clients);
        for socket in &sockets {
            if let SocketOf::Client(id) = socket {
                let client = &self.clients[*id];
                let watchers = client.is_watching().then_some(Roll::Watchers);
                (client.rolls().chain(watchers))
                    .for_each(|it| self.resources.roll_call.note_client(it));
            }
        }
        sockets
    }

    /// Closes one client as a shutdown would.
    pub fn dismiss(&mut self, id: ClientId) {
        self.clients[id].session().handle_shutdown();
    }
}

/// The proxy's own connections.
impl Multiplexer {
    /// The table that has this exchange.
    #[inline]
    pub fn exchanges(&mut self, id: ExchangeId) -> &mut Exchanges {
        match id.owner {
            ExchangeOwner::Confirmer => self.resources.confirmer.exchanges(),
            ExchangeOwner::RollCall => self.resources.roll_call.exchanges(),
        }
    }

    #[inline]
    pub fn handle_exchange_reply(&mut self, id: ExchangeId, reply: Bytes) {
        match id.owner {
            ExchangeOwner::Confirmer => self.resources.confirmer.handle_reply(id, reply),
            ExchangeOwner::RollCall => self.resources.roll_call.handle_reply(id, reply),
        }
    }

    pub fn handle_exchange_loss(&mut self, id: ExchangeId) {
        match id.owner {
            ExchangeOwner::Confirmer => self.resources.confirmer.handle_loss(id),
            ExchangeOwner::RollCall => self.resources.roll_call.handle_loss(id),
        }
    }
}

/// Links.
impl Multiplexer {
    /// `None` once it is closed.
    #[inline]
    pub fn link(&mut self, id: LinkId) -> Option<&mut Link> {
        self.resources.links.get_mut(id)
    }

    /// Whether the link must be neither read nor written for now.
    #[inline]
    pub fn is_link_held(&self, id: LinkId) -> bool {
        let link = self.resources.links.get(id);
        let backend = link.and_then(|link| self.resources.nodes.get(link.backend()));
        backend.is_some_and(Backend::is_muted) && !link.is_some_and(|it| self.brings_last_pop(it))
    }

    /// The links to read before `route` is passed on, since it will mute them. A message that has
    /// arrived acknowledges nothing, and would be lost with its link.
    pub fn last_messages(&self, route: &Route) -> BTreeSet<LinkId> {
        let nodes = &self.resources.nodes;
        let is_served = nodes.master().is_some_and(|it| nodes.is_serving(it));
        match route.target {
            Target::Hold(_) if is_served => {
                (self.clients.values().filter_map(|it| it.message_link())).collect()
            }
            _ => BTreeSet::new(),
        }
    }

    /// A client that is being closed cannot wait for the end of a hold. If the node proves to have
    /// been replaced, the item that it gives here may come again, which is better than losing it.
    #[cold]
    fn brings_last_pop(&self, link: &Link) -> bool {
        let owner = link.owner().and_then(|owner| self.clients.get(owner));
        link.unwritten() == 0 && owner.is_some_and(|owner| owner.awaits_last_pop())
    }

    /// The client that is next in line on the link, and what its unread output asks of the link.
    #[inline]
    pub fn link_pressure(&mut self, id: LinkId) -> Option<(ClientId, Pressure)> {
        let client = self.resources.links.get(id)?.recipient()?.client();
        let mut pressure = self.clients.get_mut(client)?.pressure(&self.resources);
        if matches!(pressure, Pressure::Tolerated | Pressure::Overflow)
            && self.bypass().make_way(id, client)
        {
            pressure = self.clients.get_mut(client)?.pressure(&self.resources);
        }
        Some((client, pressure))
    }

    /// The link has requests out, and no reply has come for a while.
    #[cold]
    pub fn handle_link_stuck(&mut self, id: LinkId) {
        if let Some(link) = self.link(id) {
            link.set_stuck(true);
            if let Some(pool) = link.pool() {
                self.bypass().handle_stuck(pool);
            }
        }
    }

    /// The connection leads to the routed node, and acts as the identity that was asked for.
    /// `connection_id` is the one by which the node knows it.
    pub fn handle_link_connected(&mut self, id: LinkId, connection_id: Option<u64>) {
        let Resources {
            nodes,
            links,
            pools,
            confirmer,
            ..
        } = &mut self.resources;
        links.note_connected(id, connection_id);
        let Some(link) = links.get(id) else {
            return;
        };
        let user = match link.owner().and_then(|owner| self.clients.get_mut(owner)) {
            Some(owner) => Some(owner.session().identity().credentials.user()),
            None => link.pool().and_then(|pool| pools.user(pool)),
        };
        if let Some(user) = user {
            confirmer.expect_writes(link.backend(), user, nodes);
        }
    }

    pub fn handle_link_failure(&mut self, id: LinkId, failure: Failure) {
        self.resources.links.close(id, failure);
    }

    /// Hands what has arrived to the clients that it is for. A reply that has not fully arrived
    /// stays in `input`.
    #[inline]
    pub fn handle_link_input(
        &mut self,
        id: LinkId,
        reader: &mut ReplyReader,
        input: &mut BytesMut,
        now: impl FnOnce() -> Time,
    ) -> Result<(), Broken> {
        let now = LazyCell::new(now);
        let Resources {
            environment,
            nodes,
            links,
            pools,
            confirmer,
            cache,
            ..
        } = &mut self.resources;
        let link = links.get_mut(id).ok_or(Broken)?;
        if link.is_feed() {
            return self.fanout(id).handle_input(reader, input);
        } else if link.is_tracker() {
            cache.handle_input(id, input, links, *now);
            return Ok(());
        }
        link.set_stuck(false);
        while !input.is_empty() {
            let recipient = link.recipient().ok_or(Broken)?;
            let client = recipient.client();
            let entered = self.clients.get_mut(client).map(|client| {
                client.sample().note_heard(|| *now);
                client.enter(environment, nodes)
            });
            if entered.is_some() {
                self.woken.push_back(client);
            }
            if let Recipient::Replies { count, .. } = recipient {
                if input[0] != b':'
                    && input[0] != b'>'
                    && link.is_at_mark()
                    && let Some(source) = link.source()
                {
                    let user = link.pool().and_then(|pool| pools.user(pool));
                    environment.shared.metrics.marks_refused.inc();
                    confirmer.handle_mark_refused(
                        link.backend(),
                        source,
                        user.unwrap_or_default(),
                        input,
                    );
                }
                let delivered = reader.deliver(input, entered, count, link.is_shared())?;
                if !link.note_delivered(delivered) {
                    break;
                }
            } else {
                let (session, mut cx) = entered.ok_or(Broken)?;
                session.handle_reply_bytes(&input.split().freeze(), &mut cx);
            }
        }
        let probed = link.advance_probe().then(|| link.pool()).flatten();
        if link.is_spent() {
            links.close(id, Failure::Lost);
        }
        if let Some(pool) = probed {
            self.bypass().handle_running(pool);
        }
        Ok(())
    }

    /// Lets `write` take bytes from the link's outbox. Returns `None` if the link is closed.
    #[inline]
    pub fn write_link<T>(
        &mut self,
        id: LinkId,
        now: impl FnOnce() -> Time,
        write: impl FnOnce(&mut Outbox) -> T,
    ) -> Option<T> {
        let (link, now) = (self.resources.links.get_mut(id)?, LazyCell::new(now));
        for client in link.take_timed() {
            if let Some(client) = self.clients.get_mut(client) {
                client.sample().note_written(*now);
            }
        }
        if link.is_shared()
            && let Some(mark) = link.close_batch()
        {
            link.send_mark(self.resources.confirmer.publish_command(mark));
        }
        link.prepare_write();
        let was_backed_up = link.is_backed_up();
        let outcome = write(link.outbox());
        if was_backed_up && !link.is_backed_up() {
            self.woken.extend(link.owner());
        }
        Some(outcome)
    }
}
