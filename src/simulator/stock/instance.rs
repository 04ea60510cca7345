//! What a stock Sentinel knows of one node or peer, and its links to it.

use std::collections::VecDeque;

use crate::engine::simulated::{Id, MasterLink};
use crate::engine::{Command, Hello, Info, Input, Reply, Sections, Time};
use crate::simulator::env::Env;
use crate::simulator::layout::{Party, ms};
use crate::simulator::node::RedisRole;
use crate::simulator::sockets::{Mandate, Packet};
use crate::status::Vote;

/// Sentinel connects to an instance, and asks a peer for its opinion, at most this often.
const SECOND: Time = ms(1000);
const HELLO_PERIOD: Time = ms(2000);
/// A PING's reply, a peer's opinion and a candidate's `INFO` count for this long.
const VALIDITY: Time = ms(5000);

#[derive(Default)]
pub(super) struct Monitored {
    /// A peer's id, or a node's run id.
    pub id: Option<Id>,
    /// The socket for commands, and on a node the one for hellos.
    sockets: [Option<usize>; 2],
    is_open: bool,
    /// The commands that have no reply yet.
    pending: VecDeque<Command>,
    dialed_at: Option<Time>,
    /// Since when a PING has been unanswered.
    awaited_since: Option<Time>,
    pong_at: Time,
    hello_at: Option<Time>,
    down_since: Option<Time>,
    /// When it last became down, even if it is up again.
    fell_at: Option<Time>,
    info: Option<(Info, Time)>,
    /// When its role or its master was last seen to change.
    changed_at: Time,
    asked_at: Option<Time>,
    /// Whether a peer holds the master down, its vote, and when it said so.
    opinion: Option<(bool, Vote, Time)>,
}

impl Monitored {
    pub fn new(now: Time, id: Option<Id>) -> Self {
        Self {
            id,
            awaited_since: Some(now),
            pong_at: now,
            changed_at: now,
            ..Self::default()
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn down_since(&self) -> Option<Time> {
        self.down_since
    }

    pub fn awaited_for(&self, now: Time) -> Time {
        now - self.awaited_since.unwrap_or(now)
    }

    pub fn info_within(&self, now: Time, age: Time) -> Option<&Info> {
        (self.info.as_ref().filter(|(_, at)| now - *at <= age)).map(|it| &it.0)
    }

    /// `None` unless it has last reported that it is a replica.
    pub fn upstream(&self) -> Option<&MasterLink> {
        self.info.as_ref()?.0.upstream.as_ref()
    }

    /// Whether it has kept its role and its master for `length`, and has not gone down meanwhile.
    pub fn is_steady_for(&self, now: Time, length: Time) -> bool {
        now - self.changed_at.max(self.fell_at.unwrap_or_default()) > length
    }

    pub fn opinion(&self, now: Time) -> Option<(bool, &Vote)> {
        let (is_down, vote, at) = self.opinion.as_ref()?;
        (now - *at <= VALIDITY).then_some((*is_down, vote))
    }

    /// How it ranks for promotion, lowest first, if it may be promoted.
    pub fn rank(&self, now: Time, link_down_max: Time) -> Option<impl Ord + use<>> {
        let (info, upstream) = (self.info_within(now, VALIDITY)?, self.upstream()?);
        let is_fit = self.is_open
            && self.down_since.is_none()
            && now - self.pong_at <= VALIDITY
            && upstream.priority > 0
            && upstream.down_for <= Some(link_down_max);
        is_fit.then(|| {
            (
                upstream.priority,
                u64::MAX - info.current.end,
                self.id.clone(),
            )
        })
    }

    /// Connects, and sends what is due. `hello` is made only if one is.
    pub fn keep_in_touch(
        &mut self,
        env: &mut Env,
        own: Party,
        party: Party,
        info_period: Time,
        hello: impl FnOnce() -> Hello,
    ) {
        let (now, is_node) = (env.now(), matches!(party, Party::Node(_)));
        let (down_after, is_due) = (env.layout.master.down_after, |at: Option<Time>, period| {
            at.is_none_or(|at| now - at > period)
        });
        if self.awaited_for(now) > down_after / 2 && is_due(self.dialed_at, ms(15_000)) {
            self.close(env);
        }
        for socket in &mut self.sockets[..=usize::from(is_node)] {
            if socket.is_none() && (is_due(self.dialed_at, SECOND) || self.dialed_at == Some(now)) {
                (*socket, self.dialed_at) = (Some(env.connect(own, party, None)), Some(now));
            }
        }
        let info_at = self.info.as_ref().map(|it| it.1);
        if is_node && is_due(info_at, info_period) {
            self.send_once(env, Command::Info(Sections::All));
        }
        if now - self.pong_at > down_after.min(SECOND) {
            self.ping(env);
        }
        if self.is_open && is_due(self.hello_at, HELLO_PERIOD) {
            self.hello_at = Some(now);
            self.send_once(env, Command::Hello(hello()));
        }
    }

    /// Updates whether it is subjectively down. `is_master` says that it is supposed to be the master.
    pub fn detect(&mut self, now: Time, down_after: Time, is_master: bool) {
        let disconnected_since = self.sockets[0].is_none().then_some(self.pong_at);
        let silent_for = now - self.awaited_since.or(disconnected_since).unwrap_or(now);
        let has_abdicated = is_master
            && self.upstream().is_some()
            && now - self.changed_at > down_after + ms(20_000);
        self.down_since =
            (silent_for > down_after || has_abdicated).then(|| self.down_since.unwrap_or(now));
        self.fell_at = self.down_since.or(self.fell_at);
    }

    pub fn hurry_hello(&mut self) {
        self.hello_at = None;
    }

    pub fn ask(&mut self, env: &mut Env, question: &Command, is_urgent: bool) {
        if is_urgent || self.asked_at.is_none_or(|at| env.now() - at > SECOND) {
            self.asked_at = Some(env.now());
            self.send_once(env, question.clone());
        }
    }

    /// Returns whether the order was sent. Only a later `INFO` shows its outcome.
    pub fn reconfigure(&mut self, env: &mut Env, role: RedisRole) -> bool {
        let Some(socket) = self.sockets[0].filter(|_| self.is_open) else {
            return false;
        };
        self.pending.push_back(Command::RewriteConfig);
        env.send(socket, Packet::Reconfigure(role));
        true
    }

    /// Returns whether the input was a reply to `INFO`.
    pub fn handle_input(&mut self, env: &mut Env, socket: usize, input: Input) -> bool {
        let (now, is_for_commands) = (env.now(), self.sockets[0] == Some(socket));
        match input {
            Input::Opened { .. } if is_for_commands => {
                self.is_open = true;
                self.ping(env);
            }
            Input::Opened { .. } => env.send(
                socket,
                Packet::Command(Command::SubscribeToHellos, Mandate::default()),
            ),
            Input::Closed(_) => self.close_socket(env, usize::from(!is_for_commands)),
            Input::Reply(reply) if is_for_commands => match (self.pending.pop_front(), reply) {
                // The only error that a modelled node gives is `LOADING`, which counts as a reply.
                (Some(Command::Ping), _) => (self.pong_at, self.awaited_since) = (now, None),
                (_, Reply::Opinion { down, vote }) => {
                    let earlier = self.opinion.take().map(|it| it.1);
                    let vote = earlier.filter(|_| vote.leader.is_none()).unwrap_or(vote);
                    self.opinion = Some((down, vote, now));
                }
                (_, Reply::Info(info)) => {
                    let master = |upstream: &MasterLink| upstream.address.clone();
                    if self.info.is_none()
                        || self.upstream().map(master) != info.upstream.as_ref().map(master)
                    {
                        self.changed_at = now;
                    }
                    self.id = info.process.as_ref().map(|it| it.run_id.clone());
                    self.info = Some((*info, now));
                    return true;
                }
                _ => {}
            },
            _ => {}
        }
        false
    }

    pub fn close(&mut self, env: &mut Env) {
        (0..2).for_each(|which| self.close_socket(env, which));
    }

    fn close_socket(&mut self, env: &mut Env, which: usize) {
        if let Some(socket) = self.sockets[which].take() {
            env.send(socket, Packet::Close);
        }
        if which == 0 {
            (self.is_open, self.pending) = Default::default();
        }
    }

    fn ping(&mut self, env: &mut Env) {
        if self.sockets[0].is_some() {
            self.awaited_since.get_or_insert(env.now());
            self.send_once(env, Command::Ping);
        }
    }

    /// Does nothing unless the link is open, and the same command is not under way.
    fn send_once(&mut self, env: &mut Env, command: Command) {
        if let Some(socket) =
            self.sockets[0].filter(|_| self.is_open && !self.pending.contains(&command))
        {
            self.pending.push_back(command.clone());
            env.send(socket, Packet::Command(command, Mandate::default()));
        }
    }
}
