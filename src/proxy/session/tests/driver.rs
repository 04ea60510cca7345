//! The least that a session needs around it: one node, one link at a time, and a clock.

use std::collections::VecDeque;

use arc_swap::ArcSwap;
use bytes::{Bytes, BytesMut};
use prometheus::Registry;

use super::notation::{drain, replies, requests, show_reply, show_request};
use crate::config::{CacheConfig, MasterConfig};
use crate::metrics::proxy::{ProxyFamilies, ProxyMetrics};
use crate::proxy::buffer::Outbox;
use crate::proxy::command::CommandTable;
use crate::proxy::counters::Counters;
use crate::proxy::identity::{Labels, Locality};
use crate::proxy::receipts::{Batch, BatchNumber, Receipt};
use crate::proxy::session::{
    Action, Alternative, Cached, Confirmation, Context, Embargo, Failure, Intake, LinkId, LinkLoss,
    LinkPhase, LinkRequest, LinkView, NodeStatus, NodeView, PoolView, Session, Settings,
    SideEffect, Ticket, Tier, Time,
};
use crate::proxy::versions::OwnWrites;
use crate::resp::ReplyScanner;
use crate::route::HoldReason;

/// The reply to `COMMAND` of a server that lists one read and one write.
const COMMANDS: &[u8] =
    b"*2\r\n*3\r\n+get\r\n:2\r\n*2\r\n+readonly\r\n+fast\r\n*3\r\n+incr\r\n:2\r\n*2\r\n+write\r\n+fast\r\n";

struct Link {
    is_shared: bool,
    phase: LinkPhase,
    labels: Labels,
    outbox: Outbox,
    batch: Batch,
}

/// All that a `Context` lends.
struct Surroundings {
    settings: Settings,
    commands: ArcSwap<CommandTable>,
    metrics: ProxyMetrics,
    counters: Counters,
    output: Outbox,
    node: NodeView,
    link: Option<Link>,
}

pub(super) struct Driver {
    session: Session,
    around: Surroundings,
    now: Time,
    batches: u64,
    /// What `Confirm` and `Judge` have asked, oldest first.
    tickets: VecDeque<(Ticket, Option<Receipt>)>,
    feed_serial: u32,
    lookup: Ticket,
    said: Vec<String>,
}

impl Surroundings {
    fn context(&mut self) -> Context<'_> {
        Context {
            settings: &self.settings,
            commands: &self.commands,
            metrics: &self.metrics,
            counters: &mut self.counters,
            output: &mut self.output,
            node: self.node,
            pool: Some(PoolView {
                allows_transactions: true,
                ..PoolView::default()
            }),
            link: self.link.as_mut().map(|link| LinkView {
                phase: link.phase,
                is_shared: link.is_shared,
                connection_id: Some(7),
                labels: &link.labels,
                outbox: &mut link.outbox,
                batch: &mut link.batch,
                sent: 0,
            }),
            waiting_bytes: 0,
            unread_bytes: 0,
        }
    }
}

impl Driver {
    /// The node has no replicas, and the settings are the defaults.
    pub fn admitted() -> Self {
        let node = NodeView {
            status: Some(NodeStatus::Serving),
            role: Tier::Master,
            process: 1,
            alternative: Alternative::None,
            is_new_master: false,
            is_failing: false,
            has_replicas: false,
            needs_acks: false,
            lacks_replicas: false,
            is_demoted: false,
            embargo: Embargo::default(),
            hold_reason: HoldReason::Unreachable,
        };
        let around = Surroundings {
            settings: Settings::new(
                &MasterConfig::new("m", Vec::new(), Time::from_secs(3)),
                &Default::default(),
            ),
            commands: ArcSwap::from_pointee(CommandTable::from_reply(COMMANDS)),
            metrics: ProxyFamilies::register(&Registry::new())
                .unwrap()
                .master("m"),
            counters: Counters::default(),
            output: Outbox::default(),
            node,
            link: None,
        };
        let mut driver = Self {
            session: Session::new(Locality::Local),
            around,
            now: Time::ZERO,
            batches: 0,
            tickets: VecDeque::new(),
            feed_serial: 0,
            lookup: Ticket::default(),
            said: Vec::new(),
        };
        for input in ["client PING", "handshake +PONG", "redis +PONG"] {
            driver.take(input);
        }
        driver
    }

    /// Passes on one input, runs a turn, and returns what the session has done.
    pub fn take(&mut self, input: &str) -> Vec<String> {
        let (session, around, id) = (&mut self.session, &mut self.around, LinkId::default());
        let node = &mut around.node;
        match input.split_once(' ').unwrap_or((input, "")) {
            ("client", "connects") => *session = Session::new(Locality::Local),
            ("client", "leaves") => session.handle_end_of_input(),
            ("client", line) => session.handle_requests(&mut requests(line), &mut around.context()),
            ("redis", line) => self.receive(replies(line).into()),
            ("cache", word) => {
                let cached = match word {
                    "declines" => Cached::Declined,
                    reply => Cached::Reply(replies(reply)),
                };
                session.handle_cached(self.lookup, cached, &mut around.context());
            }
            ("set", "cache.keys=*") => {
                let keys = vec!["*".to_owned()];
                let config = CacheConfig {
                    keys,
                    ..CacheConfig::default()
                };
                around.settings.own_writes = OwnWrites::new(&config, &Default::default());
            }
            ("link", "breaks") => self.lose_link(),
            ("handshake", line) => session.handle_handshake(Ok(replies(line))),
            ("feed", "breaks") => {
                session.handle_feed_lost(id, &Failure::Lost, &mut around.context())
            }
            ("feed", line) => {
                session.handle_feed_answer(
                    (id, self.feed_serial),
                    &replies(line),
                    &mut around.context(),
                );
            }
            ("message", line) => session.handle_messages(id, &replies(line), &mut around.context()),
            ("master", "has replicas") => (node.has_replicas, node.needs_acks) = (true, true),
            ("master", "lacks replicas") => node.lacks_replicas = true,
            ("master", "falls silent") => {
                let (reason, since) = (HoldReason::Unreachable, self.now);
                node.status = Some(NodeStatus::Held { reason, since });
            }
            ("master", "is replaced") => {
                (node.status, node.alternative) = (Some(NodeStatus::Gone), Alternative::Required);
                self.lose_link();
            }
            ("master", "steps down") => {
                (node.status, node.alternative) =
                    (Some(NodeStatus::Draining), Alternative::Required);
                (node.embargo.subscriptions, node.embargo.messages) = (true, true);
            }
            ("publishers", "have moved") => node.embargo.subscriptions = false,
            ("subscribers", "have moved") => node.embargo = Embargo::default(),
            ("write", fate) => {
                let (ticket, receipt) = self.tickets.pop_front().unwrap();
                let confirmation = match fate {
                    "is confirmed" => Confirmation::Confirmed,
                    "is unconfirmed" => Confirmation::Unconfirmed,
                    "is undone" => Confirmation::Undone(receipt.unwrap()),
                    _ => panic!("{input}"),
                };
                session.handle_confirmation(ticket, confirmation);
            }
            ("verdict", verdict @ ("absent" | "unknown")) => {
                let (question, _) = self.tickets.pop_front().unwrap();
                session.handle_verdict(question, verdict == "absent", &around.context());
            }
            ("after", length) => self.now += humantime::parse_duration(length).unwrap(),
            ("set", "durability=replicated") => around.settings.replicated = true,
            ("set", "subscriptions=shared") => around.settings.shares_subscriptions = true,
            ("set", "in_doubt=close") => {
                (
                    around.settings.closes_in_doubt,
                    around.settings.gives_receipts,
                ) = (true, false);
            }
            ("kill", "") => session.handle_kill(&mut around.context()),
            ("shutdown", "") => {
                let quiet = Intake {
                    has_brought_bytes: false,
                    is_amid_request: false,
                };
                session.handle_shutdown();
                session.handle_intake(quiet, self.now);
            }
            _ => panic!("no such input: {input}"),
        }
        self.turn();
        std::mem::take(&mut self.said)
    }

    fn receive(&mut self, mut input: BytesMut) {
        let (scanner, cx) = (&mut ReplyScanner::default(), &mut self.around.context());
        loop {
            (self
                .session
                .handle_plain_replies(&mut input, scanner, usize::MAX, cx))
            .unwrap();
            let Some(length) = scanner.scan(&input).unwrap() else {
                return;
            };
            self.session
                .handle_reply(input.split_to(length).freeze(), cx);
        }
    }

    fn lose_link(&mut self) {
        if let (Some(link), Some(id)) = (self.around.link.take(), self.session.link()) {
            let loss = LinkLoss {
                link: id,
                failure: Failure::Lost,
                written: link.outbox.written(),
                was_stuck: false,
                phase: link.phase,
            };
            self.session
                .handle_link_lost(&loss, &mut self.around.context());
        }
    }

    fn turn(&mut self) {
        loop {
            let action = self.session.poll_action(&mut self.around.context());
            let link = self.around.link.as_mut();
            let sent = link.and_then(|link| drain(&mut link.outbox, show_request));
            self.said.extend(sent.map(|it| format!("to redis: {it}")));
            let Some(action) = action else { break };
            let words = self.carry_out(action);
            self.said.extend(words);
        }
        if let Some(link) = self.around.link.as_mut().filter(|link| link.is_shared) {
            link.batch = Batch::None;
        }
        self.session.poll_withheld(&mut self.around.context());
        let replies = drain(&mut self.around.output, show_reply);
        self.said
            .extend(replies.map(|it| format!("to client: {it}")));
        if self.session.overview().is_finished() {
            self.said.push("close the client".to_owned());
        } else if let Some(timeout) = self.session.poll_timeout() {
            self.said.push(format!("wake in {:?}", timeout - self.now));
        }
    }

    /// Returns the action in words, unless it is routine.
    fn carry_out(&mut self, action: Action) -> Option<String> {
        let (session, around) = (&mut self.session, &mut self.around);
        let show = |commands: &[Bytes]| {
            Vec::from_iter(commands.iter().map(|it| show_request(it))).join("; ")
        };
        Some(match action {
            Action::TellTime => {
                session.handle_timeout(self.now);
                return None;
            }
            Action::CheckIdentity
            | Action::AllowTransactions(_)
            | Action::NoteWatcher
            | Action::NoteSubscriber { .. } => return None,
            Action::ChooseNode => {
                session.handle_route(&mut around.context());
                let node = &mut around.node;
                (node.status, node.alternative) = (Some(NodeStatus::Serving), Alternative::None);
                (node.process, node.is_new_master) = (node.process + 1, true);
                "move to the new master".to_owned()
            }
            Action::Acquire(request) => {
                let is_shared = matches!(request, LinkRequest::Shared(_));
                around.link = Some(Link {
                    is_shared,
                    phase: LinkPhase::Ready,
                    labels: Labels::default(),
                    outbox: Outbox::default(),
                    batch: Batch::None,
                });
                session.handle_link(request, LinkId::default());
                format!(
                    "take {} link",
                    if is_shared { "a shared" } else { "an own" }
                )
            }
            Action::Release { .. } => {
                around.link = None;
                "give the link back".to_owned()
            }
            Action::Close(_) => {
                around.link.as_ref()?;
                self.lose_link();
                "close the link".to_owned()
            }
            Action::HalfClose(_) => {
                around.link.as_mut().unwrap().phase = LinkPhase::HalfClosed;
                "close the link's sending side".to_owned()
            }
            Action::OpenBatch { can_open } => {
                self.batches += 1;
                let link = around.link.as_mut().unwrap();
                link.batch = Batch::Marked(Receipt {
                    batch: BatchNumber::new(self.batches).unwrap(),
                    source: 0,
                    process: around.node.process,
                    connection: None,
                });
                if can_open && !link.is_shared {
                    session.handle_mark_sent(link.outbox.end());
                }
                format!("open batch {}", self.batches)
            }
            Action::CloseBatch => {
                let link = around.link.as_mut().unwrap();
                link.batch = Batch::None;
                session.handle_mark_sent(link.outbox.end());
                format!("close batch {}", self.batches)
            }
            Action::Confirm(ticket, receipt) => {
                self.tickets.push_back((ticket, receipt));
                let batch = receipt.map(|it| format!("batch {}", it.batch));
                format!(
                    "await replicas for {}",
                    batch.as_deref().unwrap_or("a round")
                )
            }
            Action::Judge(question, attempts) => {
                self.tickets.push_back((question, None));
                let batches = Vec::from_iter(attempts.iter().map(|it| it.batch));
                format!("ask whether the master lacks batches {batches:?}")
            }
            Action::Handshake(request) => {
                format!("to a handshake connection: {}", show(&request.commands))
            }
            Action::AskFeed(question) => {
                self.feed_serial = question.serial;
                session.handle_feed(LinkId::default());
                format!("to the shared feed: {}", show(&question.commands))
            }
            Action::LookUp => {
                let reads = session.overview().reads();
                let words = format!("to the cache: {}", show_request(reads.first));
                self.lookup = reads.ticket;
                drop(reads);
                session.handle_cached(self.lookup, Cached::Awaited, &mut around.context());
                words
            }
            Action::CancelHandshake => "cancel the handshake".to_owned(),
            Action::LeaveFeed(_) => "leave the shared feed".to_owned(),
            Action::DistrustNode => "verify the node again".to_owned(),
            Action::ProbeMaster => "probe the master".to_owned(),
            Action::StopFraming(_) => "relay bytes from now on".to_owned(),
            Action::Tell(SideEffect::Script(..)) => "remember the script".to_owned(),
            Action::Tell(effect) => format!("tell all workers: {effect:?}"),
            Action::FollowCursor(_) | Action::NoteMarkRefused(..) | Action::FindApps(_) => {
                panic!("no transcript has such an action")
            }
        })
    }
}
