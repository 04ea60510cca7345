//! Runs the rounds of replicated durability as `proxy::driver`'s barrier does. What is asked, and
//! what the answers prove, is the product's own `Confirmation`.

use super::Event;
use super::wire::Owner;
use super::worker::RECONNECT_PAUSE;
use crate::config::Address;
use crate::engine::Time;
use crate::engine::simulator::World;
use crate::engine::simulator::network::Direction;
use crate::engine::simulator::redis::Redis;
use crate::proxy::simulated::{
    BackendId, ClientId, Confirmation, Continuity, History, Role, Status, Ticket,
};
use crate::resp::ReplyScanner;

/// How many replies an attempt gets.
const REPLIES: usize = 4;

struct Round {
    deadline: Time,
    waiters: Vec<(ClientId, Ticket)>,
}

struct Progress {
    round: Round,
    confirmation: Confirmation,
    /// The barrier whose node is being asked, which is this one or a successor.
    asked: usize,
    /// How many replies the attempt has had, while one is under way.
    replies: Option<usize>,
}

pub(super) struct Barrier {
    proxy: usize,
    node: usize,
    run_id: String,
    status: Status,
    acknowledgers: Vec<Vec<Address>>,
    successor: Option<usize>,
    backend: BackendId,
    /// `None` until a connection has verified the node.
    history: Option<History>,
    open: Option<Round>,
    running: Option<Progress>,
    wire: Option<usize>,
    /// Only the attempt that was planned last takes place.
    attempts: u64,
}

impl World {
    /// Tells a proxy's barriers what the route now says of their nodes.
    pub(super) fn update_barriers(&mut self, proxy: usize) {
        let Some(worker) = &mut self.traffic.workers[proxy] else {
            return;
        };
        let (barriers, nodes) = (&mut self.traffic.barriers, worker.multiplexer.nodes());
        let masters = || nodes.iter().filter(|(_, it)| it.role() == Role::Master);
        for (id, backend) in masters() {
            worker.barriers.entry(id).or_insert_with(|| {
                let is_meant = |node: &Redis| node.address == backend.node().address;
                let node = self.nodes.iter().position(is_meant).expect("it was routed");
                barriers.push(Barrier::new(proxy, id, node, backend.node().run_id.clone()));
                barriers.len() - 1
            });
        }
        let mut changed = Vec::new();
        for (id, backend) in masters() {
            let (index, routed) = (
                worker.barriers[&id],
                &self.proxies[proxy].route.acknowledgers,
            );
            let barrier = &mut barriers[index];
            barrier.successor = backend.successor().map(|id| worker.barriers[&id]);
            let has_other_replicas = !backend.is_replaced() && barrier.acknowledgers != *routed;
            if has_other_replicas {
                barrier.acknowledgers.clone_from(routed);
            }
            if std::mem::replace(&mut barrier.status, backend.status()) != barrier.status
                || has_other_replicas
            {
                changed.push(index);
            }
        }
        let all: Vec<_> = worker.barriers.values().copied().collect();
        all.into_iter()
            .for_each(|index| self.interrupt(index, &changed));
    }

    /// A change of route ends a WAIT or a pause. The first report is awaited unless the node is gone.
    fn interrupt(&mut self, index: usize, changed: &[usize]) {
        let barriers = &self.traffic.barriers;
        if let Some(progress) = &barriers[index].running
            && changed.contains(&progress.asked)
            && (progress.replies != Some(0) || barriers[progress.asked].status == Status::Gone)
        {
            self.drop_barrier_wire(index);
            self.try_again(index, Some(Time::ZERO));
        }
    }

    /// The first connection to a master shows which history its first writes will be in.
    pub(super) fn note_verified(&mut self, proxy: usize, backend: BackendId) {
        if let Some(&index) = self.worker(proxy).barriers.get(&backend)
            && let Barrier {
                node,
                history: None,
                ..
            } = self.traffic.barriers[index]
        {
            let mut report = String::new();
            self.report_replication(node, &mut report);
            self.traffic.barriers[index].history = Some(History::of(report.as_bytes()));
        }
    }

    pub(super) fn abandon_barrier(&mut self, index: usize) {
        let barrier = &mut self.traffic.barriers[index];
        (barrier.open, barrier.running) = (None, None);
        self.drop_barrier_wire(index);
    }

    pub(super) fn join_round(&mut self, index: usize, client: ClientId, ticket: Ticket) {
        let proxy = self.traffic.barriers[index].proxy;
        let deadline = self.now + self.worker(proxy).config.ack_timeout;
        let (barrier, waiters) = (&mut self.traffic.barriers[index], Vec::new());
        let round = barrier.open.get_or_insert(Round { deadline, waiters });
        round.waiters.push((client, ticket));
        if barrier.running.is_none() {
            self.start_round(index);
        }
    }

    fn start_round(&mut self, index: usize) {
        let barrier = &mut self.traffic.barriers[index];
        let Some(round) = barrier.open.take() else {
            return;
        };
        let time_left = round.deadline.saturating_sub(self.now);
        barrier.running = Some(Progress {
            round,
            confirmation: Confirmation::default(),
            asked: index,
            replies: None,
        });
        self.plan(time_left, Event::RoundTimeout { barrier: index });
        self.plan_attempt(index, Time::ZERO);
    }

    pub(super) fn time_out_round(&mut self, index: usize) {
        let running = self.traffic.barriers[index].running.as_ref();
        if running.is_some_and(|progress| progress.round.deadline <= self.now) {
            self.drop_barrier_wire(index);
            self.end_round(index, false);
        }
    }

    fn end_round(&mut self, index: usize, confirmed: bool) {
        let barrier = &mut self.traffic.barriers[index];
        let (proxy, progress) = (barrier.proxy, barrier.running.take().expect("it runs"));
        self.worker(proxy).with(|multiplexer| {
            for (client, ticket) in progress.round.waiters {
                multiplexer.handle_confirmation(client, ticket, confirmed);
            }
        });
        self.start_round(index);
    }

    fn plan_attempt(&mut self, barrier: usize, delay: Time) {
        self.traffic.barriers[barrier].attempts += 1;
        let number = self.traffic.barriers[barrier].attempts;
        self.plan(delay, Event::Attempt { barrier, number });
    }

    pub(super) fn attempt(&mut self, index: usize, number: u64) {
        let barrier = &self.traffic.barriers[index];
        let Some(progress) = barrier
            .running
            .as_ref()
            .filter(|_| number == barrier.attempts)
        else {
            return;
        };
        let (proxy, asked) = (barrier.proxy, progress.asked);
        let Some(wire) = self.barrier_wire(index, asked) else {
            return self.try_again(index, Some(RECONNECT_PAUSE));
        };
        let needed = self.worker(proxy).config.min_acks;
        let progress = self.traffic.barriers[index]
            .running
            .as_mut()
            .expect("just seen");
        progress.replies = Some(0);
        let time_left = progress.round.deadline.saturating_sub(self.now);
        let questions = progress.confirmation.questions(needed, time_left);
        self.transmit(wire, Direction::ToServer, questions.concat());
    }

    /// A connection to the routed process, in whichever role that is by now.
    fn barrier_wire(&mut self, index: usize, asked: usize) -> Option<usize> {
        let Barrier {
            proxy,
            node,
            status,
            ref run_id,
            ..
        } = self.traffic.barriers[asked];
        let is_there = self.nodes[node].is_running && *self.nodes[node].run_id == *run_id;
        let wire = self.traffic.barriers[index].wire;
        if status == Status::Gone || asked != index || wire.is_none() {
            self.drop_barrier_wire(index);
            if status != Status::Gone && is_there && self.is_in_reach(proxy, node) {
                let wire = self.add_wire(proxy, node, Owner::Barrier(index));
                self.traffic.accepted.push(wire);
                self.traffic.barriers[index].wire = Some(wire);
            }
        }
        self.traffic.barriers[index].wire
    }

    fn drop_barrier_wire(&mut self, index: usize) {
        if let Some(wire) = self.traffic.barriers[index].wire.take() {
            self.abandon_wire(wire);
        }
    }

    pub(super) fn read_reports(&mut self, index: usize, wire: usize) {
        while let inbox = &mut self.traffic.wires[wire].inbox
            && let Some(length) = ReplyScanner::default().scan(inbox).unwrap()
        {
            let reply = inbox.split_to(length);
            self.read_report(index, &reply);
        }
        if self.traffic.wires[wire].is_broken && self.traffic.barriers[index].wire == Some(wire) {
            self.drop_barrier_wire(index);
            let running = self.traffic.barriers[index].running.as_ref();
            if running.is_some_and(|progress| progress.replies.is_some()) {
                self.try_again(index, None);
            }
        }
    }

    fn read_report(&mut self, index: usize, reply: &[u8]) {
        let needed = self
            .worker(self.traffic.barriers[index].proxy)
            .config
            .min_acks;
        let barriers = &mut self.traffic.barriers;
        let mut progress = barriers[index].running.take().expect("it has asked");
        let (asked, confirmation) = (&mut barriers[progress.asked], &mut progress.confirmation);
        let count = progress.replies.expect("it has asked") + 1;
        progress.replies = Some(count);
        let history = asked.history.get_or_insert_default();
        if count == 1 && confirmation.note_first_report(reply, history) == Continuity::Lost {
            let worker = self.traffic.workers[asked.proxy].as_mut().expect("it runs");
            worker.stop.iter_mut().for_each(|stop| stop.is_upset = true);
            worker.with(|multiplexer| multiplexer.handle_history_lost(asked.backend));
        }
        let outcome =
            (count == REPLIES).then(|| confirmation.decide(reply, needed, &asked.acknowledgers));
        let is_successors = progress.asked != index;
        barriers[index].running = Some(progress);
        if outcome.is_some() && is_successors {
            // The next round begins with this barrier's own node again.
            self.drop_barrier_wire(index);
        }
        match outcome {
            Some(Some(confirmed)) => self.end_round(index, confirmed),
            Some(None) => self.try_again(index, None),
            None => {}
        }
    }

    /// The attempt has decided nothing. `pause` replaces the confirmation's own.
    fn try_again(&mut self, index: usize, pause: Option<Time>) {
        let barriers = &mut self.traffic.barriers;
        let asked = &barriers[barriers[index].running.as_ref().expect("it runs").asked];
        let (successor, status) = (asked.successor, asked.status);
        let progress = barriers[index].running.as_mut().expect("just seen");
        progress.replies = None;
        match successor {
            Some(successor) if progress.confirmation.move_to_successor() => {
                progress.asked = successor;
                self.plan_attempt(index, Time::ZERO);
            }
            _ if status == Status::Gone => self.end_round(index, false),
            _ => {
                let pause = pause.unwrap_or_else(|| progress.confirmation.next_pause());
                self.plan_attempt(index, pause);
            }
        }
    }
}

impl Barrier {
    fn new(proxy: usize, backend: BackendId, node: usize, run_id: String) -> Self {
        Self {
            proxy,
            node,
            run_id,
            status: Status::Serving,
            acknowledgers: Vec::new(),
            successor: None,
            backend,
            history: None,
            open: None,
            running: None,
            wire: None,
            attempts: 0,
        }
    }
}
