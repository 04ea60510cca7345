//! One client's entry in the table. Runs its session's turns, and carries out the actions.

use bytes::Bytes;
use slotmap::SlotMap;

use super::assignment::Assignment;
use super::handshakes::Lookup;
use super::parcel::SuspendedClient;
use super::resources::{Environment, Resources, Task};
use super::turn::{ClientIo, HandshakeOrder, Next, Read, Replies, Turn};
use super::visit::{Arrival, Listing, Visit};
use crate::apps::{App, ConnectionKind};
use crate::config::Listen;
use crate::proxy::backend::{BackendId, ClientId, Link, Nodes, Pools};
use crate::proxy::buffer::{Inbox, Outbox};
use crate::proxy::counters::Counters;
use crate::proxy::durability::Waiter;
use crate::proxy::identity::Locality;
use crate::proxy::limits::OUTPUT_BYTES_PAUSE;
use crate::proxy::receipts::Mark;
use crate::proxy::roll_call::Roll;
use crate::proxy::sample::Sample;
use crate::proxy::session::{
    Action, Confirmation, Context, Failure, HandshakeRequest, Intake, LinkId, LinkLoss, LinkPhase,
    LinkRequest, Pressure, Session, Ticket, Tier, Time,
};
use crate::proxy::top::Setting;

/// Boxed, because the table never shrinks.
pub(super) type Clients = SlotMap<ClientId, Box<Client>>;

pub(super) struct Client {
    id: ClientId,
    assignment: Assignment,
    visit: Visit,
    session: Session,
    inbox: Inbox,
    outbox: Outbox,
    counters: Counters,
    /// A lost link, of which the session learns at the start of its next turn.
    loss: Option<Box<LinkLoss>>,
    /// The handshake that is under way.
    lookup: Option<Box<Lookup>>,
    /// Its share of the worker's waiting and unread bytes.
    waiting_bytes: usize,
    unread_bytes: usize,
}

impl Client {
    pub fn new(id: ClientId, port: Tier, arrival: Arrival) -> Self {
        Self {
            id,
            assignment: Assignment::new(id, port),
            visit: Visit::new(arrival),
            session: Session::new(Locality::of(arrival.from)),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            counters: Counters::default(),
            loss: None,
            lookup: None,
            waiting_bytes: 0,
            unread_bytes: 0,
        }
    }

    pub fn can_suspend(&self) -> bool {
        self.loss.is_none() && self.session.can_suspend()
    }

    pub fn suspend(&self) -> SuspendedClient<&Session> {
        SuspendedClient {
            port: self.assignment.port(),
            visit: self.visit.clone(),
            session: &self.session,
            input: Bytes::copy_from_slice(&self.inbox.bytes),
            output: (&self.outbox).into(),
        }
    }

    /// Follow it with `resume_link`.
    pub fn resume(id: ClientId, node: Option<BackendId>, from: SuspendedClient<Session>) -> Self {
        let mut client = Self {
            visit: from.visit,
            session: from.session,
            inbox: from.input.into(),
            outbox: from.output.into(),
            ..Self::new(id, from.port, Arrival::default())
        };
        client.assignment.move_to(node);
        client
    }

    /// A link that has stayed behind had nothing in flight, and is lost like any other.
    pub fn resume_link(&mut self, own: Option<LinkId>) {
        match (own, self.link()) {
            (Some(link), _) => self.session.handle_link_resumed(link),
            (None, Some(link)) => self.note_loss(&LinkLoss {
                link,
                failure: Failure::Lost,
                written: 0,
                was_stuck: false,
                phase: LinkPhase::Connecting,
            }),
            (None, None) => {}
        }
    }

    /// Whether its link may have been paused for its sake.
    pub fn is_slow_reader(&self) -> bool {
        self.outbox.len() >= OUTPUT_BYTES_PAUSE
    }

    pub fn own_link(&self) -> Option<LinkId> {
        self.link()
            .filter(|_| self.session.overview().has_own_link())
    }

    pub fn shared_feed(&self) -> Option<LinkId> {
        self.session.overview().shared_feed()
    }

    /// The link that brings its messages, unless that also owes it a reply.
    pub fn message_link(&self) -> Option<LinkId> {
        let it = self.session.overview();
        let is_only_listening = it.is_subscriber() && !it.has_requests();
        (self.shared_feed()).or_else(|| self.own_link().filter(|_| is_only_listening))
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn link(&self) -> Option<LinkId> {
        self.session.link()
    }

    pub fn is_watching(&self) -> bool {
        self.session.overview().is_watching()
    }

    pub fn awaits_last_pop(&self) -> bool {
        self.session.overview().awaits_last_pop()
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// The session, with a context for any call but `poll_action`.
    #[inline]
    pub fn enter<'a>(
        &'a mut self,
        environment: &'a Environment,
        nodes: &Nodes,
    ) -> (&'a mut Session, Context<'a>) {
        let node = self.assignment.view(nodes);
        (
            &mut self.session,
            environment.context(node, &mut self.outbox, &mut self.counters),
        )
    }

    /// Whether Redis's line for the client's link stands for the client.
    pub fn is_known_to_redis(&self) -> bool {
        self.session.overview().connection() == ConnectionKind::Pinned
    }

    pub fn app_id(&self) -> u64 {
        self.visit.id()
    }

    pub fn is_reader(&self) -> bool {
        self.assignment.port() == Tier::Reader
    }

    pub fn describe(&mut self, resources: &Resources, listing: &Listing) -> App {
        let listen = match self.assignment.port() {
            Tier::Master => listing.listen,
            Tier::Reader => listing.replica_listen,
        };
        let is_wildcard = matches!(listen, Listen::Tcp(address) if address.ip().is_unspecified());
        let reached = is_wildcard
            .then(|| (listing.local_address)(self.id))
            .flatten()
            .map(Listen::Tcp);
        let listen = reached.as_ref().unwrap_or(listen);
        let node = self.assignment.view(&resources.nodes);
        let cx = (resources.environment).context(node, &mut self.outbox, &mut self.counters);
        self.visit.describe(&self.session, &cx, listen, listing)
    }

    /// The rolls on which this client puts its worker, on a node that it is not using.
    pub fn rolls(&self) -> impl Iterator<Item = Roll> + use<> {
        let it = self.session.overview();
        let is_listed = !self.is_reader() && it.is_subscriber();
        (is_listed
            .then(|| subscriber_rolls(it.hears_keyspace()))
            .into_iter())
        .flatten()
    }

    /// The rolls on which it still keeps its worker on `master`, around a change of master.
    pub fn unmoved_rolls(&self, master: Option<BackendId>) -> impl Iterator<Item = Roll> + use<> {
        let (it, has_moved) = (self.session.overview(), self.assignment.backend() == master);
        let uses_old = !has_moved && !self.is_reader() && it.has_pubsub_in_flight();
        let is_awaited = !has_moved || it.is_resubscribing();
        (self.rolls().filter(move |_| is_awaited))
            .chain(uses_old.then_some(Roll::Clients))
            .chain((has_moved && it.is_watching()).then_some(Roll::Watchers))
    }

    pub fn note_loss(&mut self, loss: &LinkLoss) {
        self.loss = Some(Box::new(loss.clone()));
    }

    pub fn begin_handshake(&mut self, resources: &mut Resources) -> Option<Bytes> {
        resources.handshakes.begin(self.lookup.as_mut()?)
    }

    pub fn handle_handshake(&mut self, answer: Result<Bytes, Failure>, resources: &mut Resources) {
        if let (Some(lookup), Ok(reply)) = (self.lookup.take(), &answer) {
            let lifetime = resources.environment.settings.handshake_cache;
            resources.handshakes.insert(*lookup, reply, lifetime);
        }
        self.session.handle_handshake(answer);
    }

    #[inline]
    pub fn turn(&mut self, io: &mut impl ClientIo, resources: &mut Resources) -> Turn {
        (resources.sampler).begin_turn(&mut self.counters.trace, || io.now());
        // Reading comes first, so that a held request is not sent for a client that has left.
        let is_stalled = !self.session.is_closing() && !self.read(io, resources);
        let mut handshake = None;
        self.run(&|| io.now(), &mut handshake, resources);

        let (session, mut cx) = self.enter(&resources.environment, &resources.nodes);
        let (before, was_closing) = (session.overview().unread(&cx), session.is_closing());
        let wants_link = session.overview().wants_to_adopt_link(&cx);
        session.poll_withheld(&mut cx);
        let replies = match session.overview().is_owed_prompt_reply() {
            true if cx.output.len() == 0 => Replies::Awaited,
            true => Replies::Partial,
            false => Replies::Complete,
        };
        if !io.write(cx.output) {
            session.handle_write_error(&mut cx);
        }
        let was_congested = before >= OUTPUT_BYTES_PAUSE;
        let is_relieved = was_congested && !session.overview().is_congested(&cx)
            || is_stalled && session.overview().has_room(&cx);
        let has_drained = was_congested && session.overview().unread(&cx) < before;
        if wants_link {
            self.assignment.adopt_link(&mut self.session, resources);
        }
        // The link may have stopped reading for this client's sake, and may or must now go on.
        if (has_drained || is_stalled && self.pressure(resources) == Pressure::Tolerated)
            && let Some(link) = self.link()
        {
            resources.links.wake(link);
        }
        if self.session.is_closing() && !was_closing {
            self.run(&|| io.now(), &mut handshake, resources);
        }
        if self.counters.is_sampling() {
            self.advance_sample(&|| io.now(), resources);
        }
        if let Some(trace) = &mut self.counters.trace {
            let setting = Setting {
                shared: &resources.environment.shared,
                cache: resources.cache.config(),
                app: &|| self.visit.app_name(&self.session),
            };
            resources.sampler.end_turn(trace, &setting);
        }
        self.publish(&mut resources.environment);

        let next = match self.is_done() {
            true => Next::Close,
            false if is_relieved => Next::Again,
            false => Next::Wait(self.session.poll_timeout()),
        };
        Turn {
            next,
            replies,
            handshake,
        }
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.session.overview().is_finished()
            && (self.outbox.is_flushed() || self.session.overview().abandons_output())
    }

    /// Gives up the client's link, and takes it out of the gauges.
    pub fn close(mut self, resources: &mut Resources) {
        self.session.handle_close();
        self.run(
            &|| unreachable!("a closing session needs no time"),
            &mut None,
            resources,
        );
        resources.environment.waiting_bytes -= self.waiting_bytes;
        resources.environment.unread_bytes -= self.unread_bytes;
        (self.counters).publish(0, &resources.environment.shared.metrics);
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&mut self, pools: &mut Pools, now: Time) {
        self.visit
            .sweep(self.session.overview().requests_received(), now);
        self.inbox.trim();
        self.outbox.trim();
        self.session.trim();
        // Joining a pool is what gets an idle client closed when its user is deleted.
        if self.session.overview().relies_on_pool() && self.assignment.backend().is_some() {
            self.assignment.join_pool(self.session.identity(), pools);
        }
    }

    #[inline]
    pub fn pressure(&mut self, resources: &Resources) -> Pressure {
        let link = self.link().and_then(|link| resources.links.get(link));
        let is_alone = link.is_some_and(|link| link.is_left_to(self.id));
        let (session, cx) = self.enter(&resources.environment, &resources.nodes);
        session
            .overview()
            .pressure(link.is_some_and(Link::is_backed_up), is_alone, &cx)
    }

    /// Returns false if it stopped for lack of room, in which case the socket will not wake it.
    #[inline]
    fn read(&mut self, io: &mut impl ClientIo, resources: &Resources) -> bool {
        let Self { session, inbox, .. } = self;
        let it = session.overview();
        let is_quiet = !io.may_have_input() && inbox.bytes.is_empty() && !it.is_being_dismissed();
        if is_quiet || it.has_input_ended() || resources.environment.settings.pauses_intake {
            return true;
        }
        let node = self.assignment.view(&resources.nodes);
        let mut cx = resources
            .environment
            .context(node, &mut self.outbox, &mut self.counters);
        session.handle_requests(&mut inbox.bytes, &mut cx);
        if !session.overview().has_room(&cx) {
            return false;
        }
        let read = io.read(inbox, session.overview().awaited_bytes());
        match read {
            Read::Bytes => {
                session.handle_requests(&mut inbox.bytes, &mut cx);
                if session.overview().unsent_bytes() > 0 && cx.counters.note_read() {
                    session.time_newest_request();
                    cx.counters.sample = Sample::Read { at: io.now() };
                }
            }
            Read::Nothing => {}
            Read::End => session.handle_end_of_input(),
        }
        if session.overview().is_being_dismissed() && read != Read::End {
            let intake = Intake {
                has_brought_bytes: read == Read::Bytes,
                is_amid_request: !inbox.bytes.is_empty(),
            };
            session.handle_intake(intake, io.now());
        }
        session.overview().has_input_ended() || session.overview().has_room(&cx)
    }

    /// Carries out the session's actions until it has no more.
    #[inline]
    fn run(
        &mut self,
        now: &dyn Fn() -> Time,
        handshake: &mut Option<HandshakeOrder>,
        resources: &mut Resources,
    ) {
        while let Some(action) = self.poll_action(resources) {
            match action {
                // An ordinary request asks for nothing else.
                Action::Acquire(request) => self.acquire(request, resources),
                action => self.carry_out(action, now, handshake, resources),
            }
        }
    }

    #[inline(never)]
    fn carry_out(
        &mut self,
        action: Action,
        now: &dyn Fn() -> Time,
        handshake: &mut Option<HandshakeOrder>,
        resources: &mut Resources,
    ) {
        let Resources {
            environment,
            nodes,
            pools,
            links,
            feeds,
            confirmer,
            roll_call,
            cache,
            tasks,
            ..
        } = resources;
        match action {
            Action::TellTime => self.session.handle_timeout(now()),
            Action::ChooseNode => {
                let (session, mut cx) = self.enter(environment, nodes);
                session.handle_route(&mut cx);
                self.assignment
                    .move_to(nodes.choose(self.assignment.port()));
            }
            Action::FollowCursor(tag) => {
                if let Some(reader) = nodes.reader_with(tag) {
                    let (session, mut cx) = self.enter(environment, nodes);
                    session.handle_route(&mut cx);
                    self.assignment.move_to(Some(reader));
                }
            }
            Action::DistrustNode => {
                nodes.set_distrusted(self.assignment.node(), true);
                pools.retire_links(self.assignment.node(), links);
                tasks.push_back(Task::ProbeMaster);
            }
            Action::ProbeMaster => tasks.push_back(Task::ProbeMaster),
            Action::Acquire(request) => self.acquire(request, resources),
            Action::Release { link, has_labels } => {
                self.assignment
                    .release(link, has_labels, &self.session, resources)
            }
            Action::Close(link) => {
                let loss = links.close(link, Failure::Lost);
                if let Some(loss) = loss.filter(|_| self.link() == Some(link)) {
                    self.note_loss(&loss);
                }
            }
            Action::HalfClose(link) => links.half_close(link),
            Action::StopFraming(link) => links.stop_framing(link, self.id),
            Action::CheckIdentity => self
                .assignment
                .check_identity(self.session.identity(), pools),
            Action::AllowTransactions(is_allowed) => {
                if let Some(pool) = self.assignment.pool() {
                    pools.allow_transactions(pool, is_allowed);
                }
            }
            Action::Handshake(request) => {
                if !self.answer_from_cache(&request, now(), resources) {
                    *handshake = Some(HandshakeOrder::Start(self.assignment.node(), request))
                }
            }
            Action::AskFeed(question) => {
                self.assignment
                    .ask_feed(*question, &mut self.session, resources)
            }
            Action::LeaveFeed(id) => {
                feeds.with(id, links, |feed, outbox| feed.leave(self.id, outbox));
            }
            Action::NoteSubscriber { hears_keyspace } => {
                if !self.is_reader() {
                    subscriber_rolls(hears_keyspace).for_each(|it| roll_call.note_client(it));
                }
            }
            Action::NoteWatcher => roll_call.note_client(Roll::Watchers),
            Action::CancelHandshake => *handshake = Some(HandshakeOrder::Cancel),
            Action::OpenBatch { can_open } => self.open_batch(can_open, resources),
            Action::CloseBatch => {
                let link = self.link().and_then(|id| links.get_mut(id));
                if let Some(mark) = link.and_then(Link::close_batch) {
                    self.send_mark(mark, resources);
                }
            }
            Action::NoteMarkRefused(source, reply) => {
                let user = self.session.identity().credentials.user();
                environment.shared.metrics.marks_refused.inc();
                confirmer.handle_mark_refused(self.assignment.node(), source, user, &reply);
            }
            Action::Confirm(ticket, receipt) => {
                if confirmer.confirm(self.assignment.node(), self.waiter(ticket), receipt) {
                    (self.session).handle_confirmation(ticket, Confirmation::Confirmed);
                }
            }
            Action::Judge(question, attempts) => {
                confirmer.judge(self.assignment.node(), self.waiter(question), attempts);
            }
            Action::LookUp => {
                let reads = self.session.overview().reads();
                let (ticket, cached) = (reads.ticket, cache.look_up(self.id, reads, links, now));
                let (session, mut cx) = self.enter(environment, nodes);
                session.handle_cached(ticket, cached, &mut cx);
            }
            Action::FindApps(mut query) => {
                query.asker = Some(self.app_id());
                query.only_readers = self.is_reader();
                query.node = (!query.closes).then(|| self.assignment.view(nodes).process);
                let client = self.id;
                tasks.push_back(Task::FindApps { client, query });
            }
            Action::Tell(effect) => environment.shared.note(effect, self.session.identity()),
        }
    }

    #[inline(always)]
    fn acquire(&mut self, request: LinkRequest, resources: &mut Resources) {
        (self.assignment).acquire(request, &mut self.session, resources);
    }

    #[inline(always)]
    fn poll_action(&mut self, resources: &mut Resources) -> Option<Action> {
        let Resources {
            environment,
            nodes,
            pools,
            links,
            ..
        } = resources;
        if let Some(loss) = self.loss.take() {
            let (session, mut cx) = self.enter(environment, nodes);
            session.handle_link_lost(&loss, &mut cx);
        }
        let node = self.assignment.view(nodes);
        let id = self.session.link();
        let mut link = id.and_then(|id| links.get_mut(id));
        let was_empty = link.as_ref().is_some_and(|link| link.unwritten() == 0);
        let mut cx = environment.context(node, &mut self.outbox, &mut self.counters);
        cx.pool = self.assignment.pool().map(|pool| pools.view(pool));
        cx.link = link.as_mut().map(|link| link.view());

        let action = self.session.poll_action(&mut cx);

        if let Some(sent) = cx.link.map(|view| view.sent)
            && let (Some(id), Some(link)) = (id, link)
            && link.expect(self.id, sent)
            && was_empty
        {
            links.wake(id);
        }
        action
    }

    fn waiter(&self, ticket: Ticket) -> Waiter {
        let client = self.id;
        Waiter { client, ticket }
    }

    #[inline]
    fn open_batch(&mut self, can_open: bool, resources: &mut Resources) {
        let Some(link) = self.link().and_then(|id| resources.links.get_mut(id)) else {
            return;
        };
        let user = self.session.identity().credentials.user();
        let opened = (resources.confirmer).open_batch(link, user, can_open, &resources.nodes);
        link.open_batch(opened.map(|(receipt, _)| receipt));
        if let Some((receipt, true)) = opened {
            self.send_mark(receipt.opening(), resources);
        }
    }

    #[inline]
    fn send_mark(&mut self, mark: Mark, resources: &mut Resources) {
        let Some((id, link)) =
            (self.link()).and_then(|id| Some((id, resources.links.get_mut(id)?)))
        else {
            return;
        };
        let was_empty = link.unwritten() == 0;
        link.send_mark(resources.confirmer.publish_command(mark));
        if !link.is_shared() {
            self.session.handle_mark_sent(link.outbox().end());
        }
        if was_empty {
            resources.links.wake(id);
        }
    }

    /// Returns whether the session has had its answer from the cache.
    fn answer_from_cache(
        &mut self,
        request: &HandshakeRequest,
        now: Time,
        resources: &Resources,
    ) -> bool {
        let (environment, table) = (&resources.environment, &resources.handshakes);
        let place = (self.assignment.node(), self.session.identity().locality);
        let lookup = table.look_up(place, request, environment.shared.access_changes(), now);
        let reply = table.get(&lookup, environment.settings.handshake_cache);
        self.lookup = reply.is_none().then(|| Box::new(lookup));
        reply
            .map(|reply| self.session.handle_handshake(Ok(reply)))
            .is_some()
    }

    /// Follows the timed request onto its link, and its reply to the client.
    #[inline(never)]
    fn advance_sample(&mut self, now: &dyn Fn() -> Time, resources: &mut Resources) {
        let (it, sample) = (self.session.overview(), &mut self.counters.sample);
        if let Some(link) = self
            .session
            .link()
            .and_then(|id| resources.links.get_mut(id))
            && it.unsent_bytes() == 0
            && sample.note_queued()
        {
            link.time_next_write(self.id);
        }
        let metrics = &resources.environment.shared.metrics;
        sample.note_turn(it.awaited_tickets(), it.has_requests(), now, metrics);
    }

    #[inline]
    pub fn sample(&mut self) -> &mut Sample {
        &mut self.counters.sample
    }

    #[inline]
    fn publish(&mut self, environment: &mut Environment) {
        (self.counters).publish(
            self.session.overview().held_requests(),
            &environment.shared.metrics,
        );
        let previous = std::mem::replace(
            &mut self.waiting_bytes,
            self.session.overview().unsent_bytes(),
        );
        environment.waiting_bytes = environment.waiting_bytes + self.waiting_bytes - previous;
        let previous = std::mem::replace(&mut self.unread_bytes, self.outbox.len());
        environment.unread_bytes = environment.unread_bytes + self.unread_bytes - previous;
    }
}

fn subscriber_rolls(hears_keyspace: bool) -> impl Iterator<Item = Roll> {
    [Roll::Subscribers]
        .into_iter()
        .chain(hears_keyspace.then_some(Roll::Keyspace))
}
