//! How a node serves the data plane's connections. It refuses in Redis's words, and answers each
//! request that it runs with the number of that run.

use std::collections::VecDeque;
use std::fmt::Write;

use bytes::{Bytes, BytesMut};

use super::Event;
use super::command::{Channels, Command, State, UNKNOWN_USER, each_channel};
use super::ledger::Run;
use crate::engine::Time;
use crate::resp::{RequestLimits, RequestScanner};
use crate::simulator::network::Direction;
use crate::simulator::replication::Feed;
use crate::simulator::{World, ms};

/// Shorter than the driver's, so that even a switchover's pause makes links stuck.
const SILENCE: Time = ms(2);

const READONLY: &str = "READONLY You can't write against a read only replica.";
const LOADING: &str = "LOADING Redis is loading the dataset in memory";
const BUSY: &str = "BUSY Redis is busy running a script.";
const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";
const SUBSCRIBED: &str = "ERR only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
const UNBLOCKED: &str = "-UNBLOCKED force unblock from blocking operation, \
    instance state changed (master -> replica?)\r\n";
const CANCELLED: &str = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";

#[derive(Default)]
struct Transaction {
    commands: Vec<Command>,
    is_aborted: bool,
}

#[derive(Clone, Copy)]
enum Blocked {
    /// Until then, when either an item comes or the pop times out.
    Pop { until: Time, pop: Option<Command> },
    Wait {
        until: Time,
        replicas: usize,
        offset: u64,
    },
}

/// What a node knows of one connection.
#[derive(Default)]
pub(super) struct Client {
    pub id: usize,
    pub state: State,
    input: BytesMut,
    scanner: RequestScanner,
    backlog: VecDeque<Command>,
    transaction: Option<Transaction>,
    blocked: Option<Blocked>,
    /// When it will next be served without new input.
    resume_at: Time,
    /// A pause of writes holds back its next command.
    pub is_paused: bool,
    /// Its latest command was a blocking pop that took an item.
    pub has_popped: bool,
    /// The worker whose marks it has subscribed to.
    pub hears_marks: Option<u64>,
    /// Its latest mark was an opening one, and was refused.
    is_unopened: bool,
}

impl World {
    /// Runs commands that never block on a new connection. Returns it, and the last reply.
    pub(super) fn converse(&mut self, node: usize, requests: &[Bytes]) -> (Client, Bytes) {
        let (mut client, mut reply) = (Client::default(), String::new());
        for request in requests {
            reply.clear();
            self.handle(node, &mut client, Command::parse(request), &mut reply);
        }
        (client, reply.into())
    }

    pub(super) fn receive_requests(&mut self, wire: usize, bytes: &[u8]) {
        if !self.traffic.accepted.contains(&wire) {
            return;
        }
        let client = &mut self.traffic.wires[wire].client;
        client.input.extend_from_slice(bytes);
        let limits = RequestLimits::Authenticated;
        while let Some(request) = client.scanner.next(&mut client.input, limits).unwrap() {
            client.backlog.push_back(Command::parse(&request));
        }
        self.serve(wire);
    }

    /// Closes the node's end.
    pub(super) fn drop_client(&mut self, wire: usize) {
        self.traffic.accepted.retain(|&other| other != wire);
        self.end_stream(wire, Direction::ToClient);
    }

    /// `CLIENT KILL`, or the end of the process.
    pub(in crate::simulator) fn kill_app_connections(
        &mut self,
        node: usize,
        subscribers_too: bool,
    ) {
        let is_normal =
            |client: &Client| client.state.channels == 0 && client.hears_marks.is_none();
        for wire in self.clients_of(node, |client| subscribers_too || is_normal(client)) {
            self.drop_client(wire);
        }
    }

    /// A master that becomes a replica turns its blocked clients away.
    pub(in crate::simulator) fn unblock_app_connections(&mut self, node: usize) {
        for wire in self.clients_of(node, |client| client.blocked.is_some()) {
            self.transmit(wire, Direction::ToClient, UNBLOCKED.into());
            self.drop_client(wire);
        }
    }

    /// A replica has acknowledged more, which may end a WAIT.
    pub(in crate::simulator) fn release_writes(&mut self, master: usize) {
        let waits = |client: &Client| matches!(client.blocked, Some(Blocked::Wait { .. }));
        for wire in self.clients_of(master, waits) {
            self.serve(wire);
        }
    }

    pub(super) fn clients_of(&self, node: usize, is_meant: impl Fn(&Client) -> bool) -> Vec<usize> {
        let (accepted, wires) = (self.traffic.accepted.iter().copied(), &self.traffic.wires);
        accepted
            .filter(|&wire| wires[wire].node == node && is_meant(&wires[wire].client))
            .collect()
    }

    /// Runs a connection's commands until one has to wait.
    pub(super) fn serve(&mut self, wire: usize) {
        let node = self.traffic.wires[wire].node;
        if !self.traffic.accepted.contains(&wire) {
            return;
        } else if self.nodes[node].frozen {
            return self.traffic.blocked.push(Event::Serve { wire });
        }
        let mut client = std::mem::take(&mut self.traffic.wires[wire].client);
        let (mut output, offset) = (String::new(), self.nodes[node].current.end);
        let resume_at = loop {
            if let Some(until) = self.keep_blocked(node, &mut client, &mut output) {
                break Some(until);
            }
            let Some(&command) = client.backlog.front() else {
                break None;
            };
            if self.now < self.nodes[node].paused_until && client.may_replicate(command) {
                if !std::mem::replace(&mut client.is_paused, true) {
                    self.plan(SILENCE, Event::Silence { wire });
                }
                break Some(self.now + ms(5));
            }
            client.is_paused = false;
            client.backlog.pop_front();
            client.has_popped = false;
            self.handle(node, &mut client, command, &mut output);
        };
        let is_sooner = |at: &Time| client.resume_at <= self.now || *at < client.resume_at;
        if let Some(at) = resume_at.filter(is_sooner) {
            client.resume_at = at;
            self.plan(at - self.now, Event::Serve { wire });
        }
        self.traffic.wires[wire].client = client;
        if self.nodes[node].current.end > offset {
            self.feed_replicas(node);
        }
        self.transmit(wire, Direction::ToClient, output.into_bytes());
    }

    /// Answers a blocked command if its time has come. Otherwise returns when to look again.
    fn keep_blocked(&mut self, node: usize, client: &mut Client, out: &mut String) -> Option<Time> {
        match client.blocked? {
            Blocked::Pop { until, .. } if self.now < until => return Some(until),
            Blocked::Pop { pop: None, .. } if client.state.is_resp3 => out.push_str("_\r\n"),
            Blocked::Pop { pop: None, .. } => out.push_str("*-1\r\n"),
            // Nobody can push an item during a pause.
            Blocked::Pop { .. } if self.now < self.nodes[node].paused_until => {
                return Some(self.now + ms(5));
            }
            Blocked::Pop { pop: Some(pop), .. } => {
                client.has_popped = true;
                self.run(node, client, pop, false, out)
            }
            Blocked::Wait {
                until,
                replicas,
                offset,
            } => {
                let holders = self.nodes.iter().filter(|other| {
                    other.source() == Some(node) && other.replication.acknowledged >= offset
                });
                let holders = holders.count();
                if holders < replicas && self.now < until {
                    return Some(until);
                }
                write!(out, ":{holders}\r\n").unwrap();
            }
        }
        client.blocked = None;
        None
    }

    fn handle(&mut self, node: usize, client: &mut Client, command: Command, out: &mut String) {
        // Whatever refuses a mark may be over by the time that the next command is read.
        let is_busy = matches!(command, Command::Mark(_)) && self.is_disturbed(1.0);
        if let Command::Mark(mark) = command {
            assert!(client.state.channels == 0, "a subscriber is sent a mark");
            client.is_unopened = is_busy && mark.number % 2 == 0;
        }
        if is_busy {
            self.refuse_mark(node);
            self.traffic.ledger.note_mark_refused(client.id);
        }
        if let Some(error) = self
            .refusal(node, client, command)
            .or(is_busy.then_some(BUSY))
        {
            (client.transaction.iter_mut()).for_each(|transaction| transaction.is_aborted = true);
            return write!(out, "-{error}\r\n").unwrap();
        }
        match (command, &mut client.transaction) {
            (Command::Exec, _) => self.exec(node, client, out),
            (Command::Discard, transaction) => {
                assert!(transaction.take().is_some(), "DISCARD comes without MULTI");
                out.push_str("+OK\r\n");
            }
            (_, Some(transaction)) => {
                assert!(command.tag().is_some(), "{command:?} comes inside MULTI");
                transaction.commands.push(command);
                return out.push_str("+QUEUED\r\n");
            }
            (Command::Multi, transaction) => {
                *transaction = Some(Transaction::default());
                out.push_str("+OK\r\n");
            }
            (Command::Pop(_, timeout), _) => {
                let wait = ms(self.random.u64(..300) * u64::from(self.random.bool()));
                let pop = Some(command).filter(|_| timeout.is_zero() || wait < timeout);
                let until = self.now + if pop.is_some() { wait } else { timeout };
                client.blocked = Some(Blocked::Pop { until, pop });
            }
            (Command::Wait(replicas, timeout), _) => {
                let (until, offset) = (self.now + timeout, self.nodes[node].current.end);
                client.blocked = Some(Blocked::Wait {
                    until,
                    replicas,
                    offset,
                });
            }
            (Command::Subscribe(channels), _) => {
                client.confirm("subscribe", channels, Command::Subscribe, out);
            }
            (Command::Unsubscribe(channels), _) => {
                client.confirm("unsubscribe", channels, Command::Unsubscribe, out);
            }
            (Command::Hello(is_resp3), _) => {
                let is_resp3 = is_resp3.unwrap_or(client.state.is_resp3);
                let header = if is_resp3 { "%2" } else { "*4" };
                let role = ["replica", "master"][usize::from(self.nodes[node].is_master())];
                let id = client.id;
                write!(out, "{header}\r\n+role\r\n+{role}\r\n+id\r\n:{id}\r\n").unwrap();
            }
            (Command::InfoStatistics, _) => {
                let text = format!(
                    "cmdstat_publish:rejected_calls={}",
                    self.marks_refused(node)
                );
                write!(out, "${}\r\n{text}\r\n", text.len()).unwrap();
            }
            (Command::Kill(wire), _) => {
                if self.traffic.wires[wire].node == node {
                    self.drop_client(wire);
                }
                out.push_str(":1\r\n");
            }
            (Command::Unblock(wire), _) => {
                let is_found = self.clients_of(node, Client::is_popping).contains(&wire);
                if is_found {
                    self.traffic.wires[wire].client.blocked = None;
                    self.transmit(wire, Direction::ToClient, CANCELLED.into());
                }
                write!(out, ":{}\r\n", u8::from(is_found)).unwrap();
            }
            (Command::InfoServer, _) => {
                let text = format!("run_id:{}", self.nodes[node].run_id);
                write!(out, "${}\r\n{text}\r\n", text.len()).unwrap();
            }
            (Command::DryRun { is_allowed: false }, _) => out.push_str("$2\r\nno\r\n"),
            (Command::Listen(channel), _) => {
                client.hears_marks = Some(channel);
                write!(
                    out,
                    "{}3\r\n+subscribe\r\n+marks\r\n:1\r\n",
                    client.push_type()
                )
                .unwrap();
            }
            (Command::Mark(mark), _) => {
                assert_ne!(
                    client.state.user, 2,
                    "a mark is sent that ACL LOG would show"
                );
                self.publish_mark(node, mark);
                out.push_str(":0\r\n");
            }
            (Command::Info, _) => {
                if client.hears_marks.is_some() && self.nodes[node].is_master() {
                    (self.traffic.ledger).note_testimony(node, &self.nodes[node].data);
                }
                self.report_replication(node, out);
            }
            (Command::GetName, _) => write!(out, "+{}\r\n", client.state.name).unwrap(),
            (Command::Reset, _) => out.push_str("+RESET\r\n"),
            _ if command.tag().is_some() => self.run(node, client, command, false, out),
            _ => out.push_str("+OK\r\n"),
        }
        client.state.apply(command);
    }

    fn refusal(&self, index: usize, client: &Client, command: Command) -> Option<&'static str> {
        let node = &self.nodes[index];
        let is_subscription = matches!(command, Command::Subscribe(_) | Command::Unsubscribe(_));
        let is_for_subscribers =
            is_subscription || matches!(command, Command::Ping(_) | Command::Reset);
        let is_queued = client.transaction.is_some() && command.tag().is_some();
        let needs_data = command.tag().is_some() && !matches!(command, Command::Publish(..));
        // A plain write is let through at `maxmemory`, so that there are still writes to lose.
        let needs_memory = is_queued || matches!(command, Command::Subscribe(_));
        Some(match command {
            _ if node.is_full && node.is_master() && needs_memory => OOM,
            _ if command.writes() && !node.is_master() && !node.is_writable => READONLY,
            _ if client.state.channels != 0 && !client.state.is_resp3 && !is_for_subscribers => {
                SUBSCRIBED
            }
            _ if needs_data && self.is_loading(index) => LOADING,
            Command::EvalSha(_) => "NOSCRIPT No matching script. Please use EVAL.",
            Command::Auth(UNKNOWN_USER) => "WRONGPASS invalid username-password pair",
            Command::Wait(..) if !node.is_master() => {
                "ERR WAIT cannot be used with replica instances."
            }
            _ => return None,
        })
    }

    pub(super) fn is_loading(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        self.now < node.loading_until || node.replication.feed == Feed::FullSync
    }

    fn exec(&mut self, node: usize, client: &mut Client, out: &mut String) {
        let transaction = client.transaction.take().expect("EXEC comes after MULTI");
        let commands = transaction.commands;
        let mut refusals = commands.iter().map(|it| self.refusal(node, client, *it));
        if let Some(error) = refusals.find_map(|refusal| refusal) {
            write!(
                out,
                "-EXECABORT Transaction discarded because of: {error}\r\n"
            )
            .unwrap();
        } else if transaction.is_aborted {
            out.push_str("-EXECABORT Transaction discarded because of previous errors.\r\n");
        } else {
            let tags: Vec<_> = commands.iter().filter_map(|it| it.tag()).collect();
            self.traffic.ledger.check_commit(&tags);
            write!(out, "*{}\r\n", commands.len()).unwrap();
            for command in commands {
                self.run(node, client, command, true, out);
            }
        }
    }

    fn run(
        &mut self,
        node: usize,
        client: &Client,
        command: Command,
        is_queued: bool,
        out: &mut String,
    ) {
        let state = client.state;
        let run = Run {
            wire: client.id,
            tag: command.tag().expect("only an app's request runs"),
            state,
            node,
            write: command.has_effect().then(|| self.store_write(node)),
            is_unopened: client.is_unopened,
        };
        self.trace(format_args!(
            "node {node} runs {command:?} as write {:?}",
            run.write
        ));
        let number = self
            .traffic
            .ledger
            .note_run(command, run, is_queued, &self.nodes[node].data);
        match command {
            Command::EvalFailing(_) => write!(out, "-FAILED {number}\r\n").unwrap(),
            Command::Ping(_) if state.channels != 0 && !state.is_resp3 => {
                write!(out, "*2\r\n+pong\r\n:{number}\r\n").unwrap();
            }
            _ => write!(out, ":{number}\r\n").unwrap(),
        }
        if let Command::Publish(_, channel) = command {
            self.publish(node, channel, &number.to_string());
        }
    }

    /// Sends a message on each channel of each node, which shows who still listens.
    pub(super) fn publish_probes(&mut self) {
        for node in 0..self.nodes.len() {
            each_channel(Channels::MAX).for_each(|channel| self.publish(node, channel, "probe"));
        }
    }

    fn publish(&mut self, node: usize, channel: Channels, text: &str) {
        for wire in self.clients_of(node, |client| client.state.channels & channel != 0) {
            let kind = self.traffic.wires[wire].client.push_type();
            let message = format!("{kind}3\r\n+message\r\n+{channel}\r\n+{text}\r\n");
            self.transmit(wire, Direction::ToClient, message.into_bytes());
        }
    }

    /// `INFO replication`.
    pub(super) fn report_replication(&self, index: usize, out: &mut String) {
        let node = &self.nodes[index];
        let role = if node.is_master() { "master" } else { "slave" };
        let (id, offset) = (&node.current.id, node.current.end);
        let mut text =
            format!("role:{role}\r\nmaster_replid:{id}\r\nmaster_repl_offset:{offset}\r\n");
        text.push_str("repl_backlog_active:1\r\n");
        if let Some(previous) = &node.previous {
            let (id, offset) = (&previous.id, previous.end + 1);
            write!(
                text,
                "master_replid2:{id}\r\nsecond_repl_offset:{offset}\r\n"
            )
            .unwrap();
        }
        let replicas = self.nodes.iter().filter(|it| it.source() == Some(index));
        for (number, replica) in replicas.enumerate() {
            let (ip, port) = (replica.address.host(), replica.address.port());
            let offset = replica.replication.acknowledged;
            write!(
                text,
                "slave{number}:ip={ip},port={port},state=online,offset={offset}\r\n"
            )
            .unwrap();
        }
        write!(out, "${}\r\n{text}\r\n", text.len()).unwrap();
    }
}

impl Client {
    pub fn is_popping(&self) -> bool {
        matches!(self.blocked, Some(Blocked::Pop { .. }))
    }

    /// Whether `CLIENT PAUSE WRITE` holds the command back.
    fn may_replicate(&self, command: Command) -> bool {
        let replicates = |command: &Command| command.has_effect();
        match (command, &self.transaction) {
            (Command::Exec, Some(queued)) => queued.commands.iter().any(replicates),
            _ => replicates(&command),
        }
    }

    pub fn push_type(&self) -> char {
        if self.state.is_resp3 { '>' } else { '*' }
    }

    fn confirm(
        &mut self,
        heading: &str,
        channels: Channels,
        of: fn(Channels) -> Command,
        out: &mut String,
    ) {
        for channel in each_channel(channels) {
            self.state.apply(of(channel));
            let (kind, count) = (self.push_type(), self.state.channels.count_ones());
            write!(out, "{kind}3\r\n+{heading}\r\n+{channel}\r\n:{count}\r\n").unwrap();
        }
    }
}
