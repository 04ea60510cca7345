//! How a node serves the data plane's connections. It refuses in Redis's words, and answers each
//! request that it runs with the number of that run.

use std::fmt::Write;

use bytes::Bytes;

use super::callers::{Blocked, Caller, QueuedCommands};
use super::replication::Servers;
use crate::engine::Time;
use crate::simulator::checks::{Reading, Run, expiry};
use crate::simulator::clock::{Happening, TrafficEvent, WorkerEvent};
use crate::simulator::command::{ChannelSet, DataCommand, UNKNOWN_USER, each_channel};
use crate::simulator::env::Env;
use crate::simulator::layout::ms;
use crate::simulator::network::Direction;
use crate::simulator::node::SyncState;

/// A worker takes a link for stuck after this long. It is shorter than the driver's limit, so that
/// even a switchover's pause has that effect.
const SILENCE: Time = ms(2);

const READONLY: &str = "READONLY You can't write against a read only replica.";
const LOADING: &str = "LOADING Redis is loading the dataset in memory";
const BUSY: &str = "BUSY Redis is busy running a script.";
const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";
const SUBSCRIBED: &str = "ERR only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";

/// One node at work for one connection.
struct Serving<'a> {
    env: &'a mut Env,
    nodes: &'a mut Servers,
    node: usize,
    caller: &'a mut Caller,
    out: String,
}

/// Answers at once one of the commands with which a connection begins. None of them blocks.
pub fn answer(
    env: &mut Env,
    nodes: &mut Servers,
    node: usize,
    caller: &mut Caller,
    request: &[u8],
) -> Bytes {
    let mut serving = Serving {
        env,
        nodes,
        node,
        caller,
        out: String::new(),
    };
    match DataCommand::parse(request) {
        DataCommand::Ping(None) if serving.is_loading() => serving.refuse(LOADING),
        command => serving.handle(command),
    }
    serving.out.into()
}

pub fn receive(env: &mut Env, nodes: &mut Servers, wire: usize, bytes: &[u8]) {
    if nodes.callers.is_accepted(wire) {
        nodes.callers[wire].receive(bytes);
        serve(env, nodes, wire);
    }
}

/// Ends each `WAIT` on `master` that enough replicas have now acknowledged.
pub fn release_writes(env: &mut Env, nodes: &mut Servers, master: usize) {
    let waits = |caller: &Caller| matches!(caller.blocked, Some(Blocked::Wait { .. }));
    for wire in nodes.callers.of(master, waits) {
        serve(env, nodes, wire);
    }
}

/// Runs a connection's commands until one has to wait, and sends the replies.
pub fn serve(env: &mut Env, nodes: &mut Servers, wire: usize) {
    let (node, again) = (env.wires[wire].node, TrafficEvent::Serve { wire });
    if !nodes.callers.is_accepted(wire) {
        return;
    } else if nodes[node].frozen {
        return env.block(Happening::Traffic(again));
    }
    let (mut caller, offset) = (
        std::mem::take(&mut nodes.callers[wire]),
        nodes[node].offset(),
    );
    let mut serving = Serving {
        env,
        nodes,
        node,
        caller: &mut caller,
        out: String::new(),
    };
    let (resume_at, output, now) = (serving.work(), serving.out, env.now());
    if let Some(at) = resume_at.filter(|&at| caller.resume_at <= now || at < caller.resume_at) {
        caller.resume_at = at;
        env.clock.plan(at - now, again);
    }
    nodes.callers[wire] = caller;
    // Only now, so that the replicas get a transaction whole.
    if nodes[node].offset() > offset {
        nodes.feed_replicas(env, node);
    }
    env.transmit(wire, Direction::ToClient, output.into_bytes());
}

impl Serving<'_> {
    /// Returns when to go on, if a command has to wait.
    fn work(&mut self) -> Option<Time> {
        loop {
            if let Some(until) = self.keep_blocked() {
                return Some(until);
            }
            let command = *self.caller.backlog.front()?;
            if self.is_paused() && self.may_replicate(command) {
                if !std::mem::replace(&mut self.caller.is_paused, true) {
                    let wire = self.caller.id;
                    let (proxy, event) =
                        (self.env.wires[wire].proxy, WorkerEvent::Silence { wire });
                    self.env.clock.plan_for_worker(SILENCE, proxy, event);
                }
                return Some(self.env.now() + ms(5));
            }
            self.caller.backlog.pop_front();
            (self.caller.is_paused, self.caller.has_popped) = (false, false);
            self.handle(command);
        }
    }

    /// Answers a blocked command if its time has come. Otherwise returns when to look again.
    fn keep_blocked(&mut self) -> Option<Time> {
        let now = self.env.now();
        match self.caller.blocked? {
            Blocked::Pop { until, .. } if now < until => return Some(until),
            Blocked::Pop { pop: None, .. } if self.caller.state.is_resp3 => self.out += "_\r\n",
            Blocked::Pop { pop: None, .. } => self.out += "*-1\r\n",
            // Nobody can push an item during a pause.
            Blocked::Pop { .. } if self.is_paused() => return Some(now + ms(5)),
            Blocked::Pop { pop: Some(pop), .. } => {
                self.caller.has_popped = true;
                self.run(pop, false)
            }
            Blocked::Wait {
                until,
                replicas,
                offset,
            } => {
                let linked = self
                    .nodes
                    .iter()
                    .filter(|it| it.source() == Some(self.node));
                let holders = linked.filter(|it| it.uplink.acknowledged >= offset).count();
                if holders < replicas && now < until {
                    return Some(until);
                }
                write!(self.out, ":{holders}\r\n").unwrap();
            }
        }
        self.caller.blocked = None;
        None
    }

    fn handle(&mut self, command: DataCommand) {
        // A mark is sometimes refused alone, since a script may end before the next command is read.
        let is_busy = matches!(command, DataCommand::Mark(_)) && self.env.is_disturbed(1.0);
        if let DataCommand::Mark(mark) = command {
            assert!(
                self.caller.state.channels == 0,
                "a subscriber is sent a mark"
            );
            self.caller.is_unopened = is_busy && mark.number % 2 == 0;
        }
        if is_busy {
            self.nodes[self.node].marks_refused += 1;
            self.env.ledger.note_mark_refused(self.caller.id);
        }
        if let Some(error) = self.refusal(command).or(is_busy.then_some(BUSY)) {
            return self.refuse(error);
        }
        match (command, &mut self.caller.transaction) {
            (DataCommand::Exec, _) => self.exec(),
            (DataCommand::Discard, transaction) => {
                assert!(transaction.take().is_some(), "DISCARD comes without MULTI");
                self.out += "+OK\r\n";
            }
            (_, Some(transaction)) => {
                assert!(command.tag().is_some(), "{command:?} comes inside MULTI");
                transaction.commands.push(command);
                return self.out += "+QUEUED\r\n";
            }
            (_, None) => self.execute(command),
        }
        self.caller.state.apply(command);
    }

    /// Carries out a command that is neither refused nor part of a transaction.
    fn execute(&mut self, command: DataCommand) {
        let (env, caller, out) = (&mut *self.env, &mut *self.caller, &mut self.out);
        let node = &self.nodes[self.node];
        let mut text = |text: String| write!(out, "${}\r\n{text}\r\n", text.len()).unwrap();
        match command {
            DataCommand::InfoServer => text(format!("run_id:{}", node.run_id())),
            DataCommand::InfoStatistics => {
                text(format!(
                    "cmdstat_publish:rejected_calls={}",
                    node.marks_refused
                ));
            }
            DataCommand::Info => {
                if caller.hears_marks.is_some() && node.is_master() {
                    env.ledger.note_testimony(self.node, node.data());
                }
                text(node.replication_text(self.nodes));
            }
            DataCommand::DryRun { is_allowed: false } => text("no".into()),
            DataCommand::Multi => {
                caller.transaction = Some(QueuedCommands::default());
                *out += "+OK\r\n";
            }
            DataCommand::Pop(_, timeout) => {
                let random = &mut env.clock.random;
                let wait = ms(random.u64(..300) * u64::from(random.bool()));
                let pop = Some(command).filter(|_| timeout.is_zero() || wait < timeout);
                let until = env.now() + if pop.is_some() { wait } else { timeout };
                caller.blocked = Some(Blocked::Pop { until, pop });
            }
            DataCommand::Wait(replicas, timeout) => {
                let (until, offset) = (env.now() + timeout, node.offset());
                caller.blocked = Some(Blocked::Wait {
                    until,
                    replicas,
                    offset,
                });
            }
            DataCommand::Subscribe(all) => self.confirm("subscribe", all, DataCommand::Subscribe),
            DataCommand::Unsubscribe(all) => {
                self.confirm("unsubscribe", all, DataCommand::Unsubscribe)
            }
            DataCommand::Hello(is_resp3) => {
                let header = ["*4", "%2"][usize::from(is_resp3.unwrap_or(caller.state.is_resp3))];
                let (role, id) = (
                    ["replica", "master"][usize::from(node.is_master())],
                    caller.id,
                );
                write!(out, "{header}\r\n+role\r\n+{role}\r\n+id\r\n:{id}\r\n").unwrap();
            }
            DataCommand::Kill(wire) => {
                if env.wires[wire].node == self.node {
                    self.nodes.callers.close(env, wire);
                }
                *out += ":1\r\n";
            }
            DataCommand::Unblock(wire) => {
                let is_found = self.nodes.callers.cancel_pop(env, self.node, wire);
                write!(out, ":{}\r\n", u8::from(is_found)).unwrap();
            }
            DataCommand::Listen(channel) => {
                caller.hears_marks = Some(channel);
                let kind = caller.push_type();
                write!(out, "{kind}3\r\n+subscribe\r\n+marks\r\n:1\r\n").unwrap();
            }
            DataCommand::Attend(roll, is_present) => {
                caller.rolls[roll] = is_present;
                *out += "*3\r\n+subscribe\r\n+roll\r\n:1\r\n";
            }
            DataCommand::CountRolls => {
                write!(out, "*{}\r\n", 2 * caller.rolls.len()).unwrap();
                for roll in 0..caller.rolls.len() {
                    let count = self.nodes.callers.of(self.node, |it| it.rolls[roll]).len();
                    write!(out, "+roll\r\n:{count}\r\n").unwrap();
                }
            }
            DataCommand::Mark(mark) => {
                assert!(
                    caller.state.user != 2,
                    "a mark is sent that ACL LOG would show"
                );
                *out += ":0\r\n";
                let write = self.store_write();
                (self.nodes.callers).publish_mark(self.env, self.node, write, mark);
            }
            DataCommand::Score(key) => {
                caller.tracked[key] = caller.state.is_tracking;
                let reading = Reading {
                    key,
                    state: caller.state,
                    node: self.node,
                    at: env.now(),
                    runs_before: env.ledger.count_runs(),
                };
                let number = env.ledger.freshness.note_reading(reading);
                env.trace(format_args!(
                    "node {} reads key {key} for wire {} as {number}",
                    self.node, caller.id
                ));
                match caller.state.is_resp3 {
                    true => write!(out, ",{number}\r\n").unwrap(),
                    false => text(number.to_string()),
                }
            }
            DataCommand::Lifetime(key) => {
                let left =
                    expiry(key, env.now()).map_or(-1, |at| (at - env.now()).as_millis() as i64);
                write!(out, ":{left}\r\n").unwrap();
            }
            DataCommand::GetName => write!(out, "+{}\r\n", caller.state.name).unwrap(),
            DataCommand::Reset => *out += "+RESET\r\n",
            _ if command.tag().is_some() => self.run(command, false),
            _ => *out += "+OK\r\n",
        }
    }

    fn refusal(&self, command: DataCommand) -> Option<&'static str> {
        use DataCommand::{Auth, EvalSha, Ping, Publish, Reset, Subscribe, Unsubscribe, Wait};
        let (node, state) = (&self.nodes[self.node], self.caller.state);
        let is_for_subscribers = matches!(command, Subscribe(_) | Unsubscribe(_) | Ping(_) | Reset);
        let is_queued = self.caller.transaction.is_some() && command.tag().is_some();
        let needs_data = command.tag().is_some() && !matches!(command, Publish(..))
            || matches!(command, DataCommand::Score(_) | DataCommand::Lifetime(_));
        // A plain write is let through at `maxmemory`, so that there are still writes to lose.
        let needs_memory = is_queued || matches!(command, Subscribe(_));
        Some(match command {
            _ if node.is_full && node.is_master() && needs_memory => OOM,
            _ if command.writes() && !node.is_master() && !node.is_writable => READONLY,
            _ if state.channels != 0 && !state.is_resp3 && !is_for_subscribers => SUBSCRIBED,
            _ if needs_data && self.is_loading() => LOADING,
            EvalSha(_) => "NOSCRIPT No matching script. Please use EVAL.",
            Auth(UNKNOWN_USER) => "WRONGPASS invalid username-password pair",
            Wait(..) if !node.is_master() => "ERR WAIT cannot be used with replica instances.",
            _ => return None,
        })
    }

    fn refuse(&mut self, error: &str) {
        (self.caller.transaction.iter_mut()).for_each(|queued| queued.is_aborted = true);
        write!(self.out, "-{error}\r\n").unwrap();
    }

    fn exec(&mut self) {
        let transaction = self.caller.transaction.take();
        let QueuedCommands {
            commands,
            is_aborted,
        } = transaction.expect("EXEC comes after MULTI");
        if let Some(error) = commands.iter().find_map(|it| self.refusal(*it)) {
            self.refuse(&format!(
                "EXECABORT Transaction discarded because of: {error}"
            ));
        } else if is_aborted {
            self.refuse("EXECABORT Transaction discarded because of previous errors.");
        } else {
            let tags: Vec<_> = commands.iter().filter_map(|it| it.tag()).collect();
            self.env.ledger.check_commit(&tags);
            write!(self.out, "*{}\r\n", commands.len()).unwrap();
            commands.into_iter().for_each(|it| self.run(it, true));
        }
    }

    /// Runs an app's request, and enters that in the ledger.
    fn run(&mut self, command: DataCommand, is_queued: bool) {
        let (node, state) = (self.node, self.caller.state);
        let write = command.has_effect().then(|| self.store_write());
        let run = Run {
            wire: self.caller.id,
            tag: command.tag().expect("only an app's request runs"),
            state,
            node,
            write,
            is_unopened: self.caller.is_unopened,
        };
        (self.env).trace(format_args!(
            "node {node} runs {command:?} as write {write:?}"
        ));
        let number = (self.env.ledger).note_run(command, run, is_queued, self.nodes[node].data());
        match command {
            DataCommand::EvalFailing(_) => write!(self.out, "-FAILED {number}\r\n").unwrap(),
            DataCommand::Ping(_) if state.channels != 0 && !state.is_resp3 => {
                write!(self.out, "*2\r\n+pong\r\n:{number}\r\n").unwrap();
            }
            _ => write!(self.out, ":{number}\r\n").unwrap(),
        }
        if let Some(key) = command.written_key() {
            let now = self.env.now();
            self.env.ledger.freshness.note_write(key, number, node, now);
            self.nodes.callers.announce_change(self.env, node, key);
        }
        if let (DataCommand::Publish(_, channel), Some(write)) = (command, write) {
            (self.nodes.callers).publish_message(
                self.env,
                node,
                write,
                (channel, number.to_string()),
            );
        }
    }

    /// Returns the write's id. What a replica runs is kept nowhere.
    fn store_write(&mut self) -> usize {
        let node = &mut self.nodes[self.node];
        let write = self.env.data.add_write(node.is_master());
        if node.is_master() {
            node.apply(&[write]);
        }
        write
    }

    fn confirm(&mut self, heading: &str, channels: ChannelSet, of: fn(ChannelSet) -> DataCommand) {
        for channel in each_channel(channels) {
            self.caller.state.apply(of(channel));
            let (kind, count) = (
                self.caller.push_type(),
                self.caller.state.channels.count_ones(),
            );
            write!(
                self.out,
                "{kind}3\r\n+{heading}\r\n+{channel}\r\n:{count}\r\n"
            )
            .unwrap();
        }
    }

    /// Whether `CLIENT PAUSE WRITE` holds the command back.
    fn may_replicate(&self, command: DataCommand) -> bool {
        match (command, &self.caller.transaction) {
            (DataCommand::Exec, Some(queued)) => queued.commands.iter().any(|it| it.has_effect()),
            _ => command.has_effect(),
        }
    }

    fn is_paused(&self) -> bool {
        self.env.now() < self.nodes[self.node].paused_until
    }

    fn is_loading(&self) -> bool {
        let node = &self.nodes[self.node];
        self.env.now() < node.loading_until || node.uplink.state == SyncState::FullCopy
    }
}
