//! One stock Sentinel: hellos, ODOWN, votes, repairs, and what its port answers.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::failover::{StockFailover, StockStep};
use super::instance::Monitored;
use crate::engine::simulated::Id;
use crate::engine::{Command, Hello, Input, Reply, Report, Time};
use crate::simulator::clock::Happening;
use crate::simulator::env::Env;
use crate::simulator::layout::{NAME, Party, ms, node_address};
use crate::simulator::node::RedisRole;
use crate::status::Vote;

const INFO_PERIOD: Time = ms(10_000);
/// After standing still for more than two seconds, it judges nothing for this long.
const TILT_LENGTH: Time = ms(30_000);
/// How long a replica may claim to be a master before it is put back.
const CONVERSION_DELAY: Time = ms(8000);

pub struct StockSentinel {
    pub stalled: bool,
    party: Party,
    id: Id,
    is_running: bool,
    current_epoch: u64,
    config_epoch: u64,
    master: usize,
    vote: Vote,
    /// Every node and peer that it has heard of. It forgets none.
    instances: BTreeMap<Party, Monitored>,
    is_odown: bool,
    failover: Option<StockFailover>,
    /// It has lately been a candidate or voted for one, and is no candidate before this.
    abstains_until: Time,
    ticked_at: Time,
    tilt_until: Time,
}

impl StockSentinel {
    pub fn new(env: &mut Env, index: usize) -> Self {
        env.clock.schedule(ms(100), Happening::SentinelTimer(index));
        Self {
            stalled: false,
            party: Party::Sentinel(index),
            id: format!("{:04x}-stock-{index}", env.clock.random.u16(..)).into(),
            is_running: true,
            current_epoch: 0,
            config_epoch: 0,
            master: 0,
            vote: Vote::default(),
            instances: [(Party::Node(0), Monitored::new(ms(100), None))].into(),
            is_odown: false,
            failover: None,
            abstains_until: Time::ZERO,
            ticked_at: Time::ZERO,
            tilt_until: Time::ZERO,
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn count_known(&self) -> usize {
        self.instances.len()
    }

    /// The master that it tells its clients and peers of.
    pub fn named_master(&self) -> usize {
        match self.failover.as_ref().map(StockFailover::step) {
            Some(StockStep::Reconfigure(new)) => new,
            _ => self.master,
        }
    }

    /// Its config file keeps the epochs, the master and the instances, but not whom it voted for.
    pub fn set_running(&mut self, env: &mut Env, is_running: bool) {
        env.hang_up(self.party, |_, _| false);
        self.reset(env, self.named_master(), |_| true);
        (self.is_running, self.ticked_at, self.tilt_until) = (is_running, env.now(), Time::ZERO);
    }

    pub fn handle_timer(&mut self, env: &mut Env) {
        let (now, Party::Sentinel(index)) = (env.now(), self.party) else {
            unreachable!("it is a Sentinel");
        };
        let delay = ms(1000) / env.clock.random.u32(10..20);
        env.clock.schedule(delay, Happening::SentinelTimer(index));
        if !self.is_running || self.stalled {
            return;
        } else if now - std::mem::replace(&mut self.ticked_at, now) > ms(2000) {
            self.tilt_until = now + TILT_LENGTH;
        }
        self.keep_in_touch(env);
        if now < self.tilt_until {
            return;
        }
        for (party, instance) in &mut self.instances {
            instance.detect(
                now,
                env.layout.master.down_after,
                *party == Party::Node(self.master),
            );
        }
        let agreeing = self.opinions(now).filter(|(is_down, _)| *is_down).count();
        self.is_odown = self.is_sdown() && 1 + agreeing >= env.layout.master.quorum;
        let stands = self.is_odown && self.failover.is_none() && now >= self.abstains_until;
        if stands {
            self.current_epoch += 1;
            self.failover = Some(StockFailover::new(now, self.current_epoch));
            self.abstain(env);
            env.trace(format_args!("{self}"));
        }
        self.lead(env);
        self.ask_peers(env, stands);
    }

    /// Something has come on one of its links to `from`.
    pub fn handle_input(&mut self, env: &mut Env, from: Party, socket: usize, input: Input) {
        if let Input::Hello(hello) = input {
            self.handle_hello(env, &hello);
        } else if (self.instances.get_mut(&from))
            .is_some_and(|it| it.handle_input(env, socket, input))
        {
            self.handle_info(env, from);
        }
    }

    /// A command has come on its port.
    pub fn handle_command(&mut self, env: &mut Env, socket: usize, command: Command) {
        let mut reply = Reply::Done;
        match command {
            Command::MyId => reply = Reply::Id(self.id.clone()),
            Command::Report { .. } => reply = Reply::Report(Box::new(self.report(env))),
            Command::IsMasterDown {
                address,
                epoch,
                candidate,
            } => {
                let is_its_master = address == node_address(self.master);
                let down = is_its_master && self.is_sdown() && env.now() >= self.tilt_until;
                let vote =
                    (candidate.filter(|_| is_its_master)).map(|it| self.vote_for(env, epoch, &it));
                reply = Reply::Opinion {
                    down,
                    vote: vote.unwrap_or_default(),
                };
            }
            Command::Hello(hello) => self.handle_hello(env, &hello),
            Command::SubscribeToSwitches => env.sockets.subscribe(socket),
            Command::Ping => {}
            _ => panic!("a stock Sentinel is sent {command:?}"),
        }
        env.reply(socket, reply);
    }

    fn watched(&self) -> &Monitored {
        &self.instances[&Party::Node(self.master)]
    }

    fn is_sdown(&self) -> bool {
        self.watched().down_since().is_some()
    }

    fn opinions(&self, now: Time) -> impl Iterator<Item = (bool, &Vote)> {
        self.instances
            .values()
            .filter_map(move |it| it.opinion(now))
    }

    fn count_peers(&self) -> usize {
        self.instances.range(Party::Proxy(0)..).count()
    }

    fn keep_in_touch(&mut self, env: &mut Env) {
        let (is_urgent, named) = (
            self.is_odown || self.failover.is_some(),
            self.named_master(),
        );
        let hello = || Hello {
            address: self.party.address(),
            id: self.id.clone(),
            current_epoch: self.current_epoch,
            master: NAME.into(),
            master_address: node_address(named),
            config_epoch: self.config_epoch,
        };
        for (&party, instance) in &mut self.instances {
            let is_unlinked = instance.upstream().is_some_and(|it| it.down_for.is_some());
            let is_hurried = party != Party::Node(self.master) && (is_urgent || is_unlinked);
            let info_period = if is_hurried { ms(1000) } else { INFO_PERIOD };
            instance.keep_in_touch(env, self.party, party, info_period, hello);
        }
    }

    fn ask_peers(&mut self, env: &mut Env, is_urgent: bool) {
        if self.is_sdown() {
            let question = Command::IsMasterDown {
                address: node_address(self.master),
                epoch: self.current_epoch,
                candidate: self.failover.as_ref().map(|_| self.id.clone()),
            };
            for (_, peer) in self.instances.range_mut(Party::Proxy(0)..) {
                peer.ask(env, &question, is_urgent);
            }
        }
    }

    /// Returns its latest vote, which may be an earlier one.
    fn vote_for(&mut self, env: &mut Env, epoch: u64, candidate: &str) -> Vote {
        self.current_epoch = self.current_epoch.max(epoch);
        if self.vote.epoch < epoch && self.current_epoch == epoch {
            self.vote = Vote {
                leader: Some(candidate.to_owned()),
                epoch,
            };
            env.elections.check_vote(&self.id, &self.vote);
            if candidate != &*self.id {
                self.abstain(env);
            }
        }
        self.vote.clone()
    }

    fn abstain(&mut self, env: &mut Env) {
        let jitter = ms(env.clock.random.u64(..1000));
        self.abstains_until = env.now() + env.layout.master.failover_timeout * 2 + jitter;
    }

    /// Votes for the front-runner, or else for itself. Returns whether it has won.
    fn count_votes(&mut self, env: &mut Env, epoch: u64) -> bool {
        let votes = self.opinions(env.now()).map(|(_, vote)| vote);
        let mut votes: Vec<_> = (votes.filter(|it| it.epoch == self.current_epoch))
            .filter_map(|it| it.leader.clone())
            .collect();
        let count = |votes: &[String], id: &str| votes.iter().filter(|it| *it == id).count();
        let front_runner = votes.iter().max_by_key(|id| count(&votes, id)).cloned();
        let own = self.vote_for(env, epoch, &front_runner.unwrap_or(self.id.to_string()));
        votes.extend(own.leader.filter(|_| own.epoch == epoch));
        let majority = self.count_peers().div_ceil(2) + 1;
        count(&votes, &self.id) >= majority.max(env.layout.master.quorum)
    }

    fn lead(&mut self, env: &mut Env) {
        let Some(mut failover) = self.failover.take() else {
            return;
        };
        let step = failover.step();
        if step == StockStep::AwaitVotes && self.count_votes(env, failover.epoch) {
            // Sentinel also counts votes of a later epoch than its own, which no voter can prevent.
            if failover.epoch == self.current_epoch && self.vote.leader.as_deref() == Some(&self.id)
            {
                env.elections.check_leader(&self.id, failover.epoch);
            }
            failover.enter(env.now(), StockStep::Select);
        } else {
            failover.advance(env, &mut self.instances, Party::Node(self.master));
        }
        match failover.step() {
            StockStep::Done(new) => self.switch_to(env, new),
            StockStep::Aborted => {}
            _ => self.failover = Some(failover),
        }
        if self.failover.as_ref().map(StockFailover::step) != Some(step) {
            env.trace(format_args!("{self}"));
        }
    }

    /// It believes every hello, and does not look at the node that one names.
    fn handle_hello(&mut self, env: &mut Env, hello: &Hello) {
        let sender = env.layout.party_at(&hello.address);
        let Some(sender) = sender.filter(|_| hello.id != self.id) else {
            return;
        };
        if self
            .instances
            .get(&sender)
            .is_none_or(|it| it.id.as_ref() != Some(&hello.id))
        {
            let peer = Monitored::new(env.now(), Some(hello.id.clone()));
            (self.instances.insert(sender, peer).iter_mut()).for_each(|old| old.close(env));
        }
        self.current_epoch = self.current_epoch.max(hello.current_epoch);
        if hello.config_epoch > self.config_epoch {
            self.config_epoch = hello.config_epoch;
            if let Some(new) = env
                .layout
                .node_at(&hello.master_address)
                .filter(|&it| it != self.master)
            {
                self.switch_to(env, new);
            }
        }
    }

    /// Learns replicas from the master's `INFO`. A replica's may show a promotion, or call for a repair.
    fn handle_info(&mut self, env: &mut Env, from: Party) {
        let (now, master) = (env.now(), self.master);
        let info = self.watched().info_within(now, INFO_PERIOD * 2);
        let info = info.filter(|info| info.is_master());
        if from == Party::Node(master) {
            let listed = info.iter().flat_map(|info| &info.replicas);
            for party in Vec::from_iter(listed.filter_map(|it| env.layout.party_at(&it.address))) {
                (self.instances.entry(party)).or_insert_with(|| Monitored::new(now, None));
            }
            return;
        } else if now < self.tilt_until {
            return;
        }
        let may_repair = info.is_some() && !self.is_sdown();
        let replica = self.instances.get_mut(&from).expect("it has just replied");
        let delay = match (replica.upstream(), &mut self.failover) {
            (None, Some(failover))
                if let StockStep::AwaitPromotion(new) = failover.step()
                    && from == Party::Node(new) =>
            {
                self.config_epoch = failover.epoch;
                failover.enter(now, StockStep::Reconfigure(new));
                self.instances.values_mut().for_each(Monitored::hurry_hello);
                env.trace(format_args!("{self}"));
                return env.publish(self.party, || Input::Switch, None);
            }
            (None, Some(it)) if matches!(it.step(), StockStep::Reconfigure(new) if from == Party::Node(new)) =>
            {
                return;
            }
            (None, _) => CONVERSION_DELAY,
            (Some(upstream), _) if upstream.address == Some(node_address(master)) => return,
            (Some(_), _) => env.layout.master.failover_timeout,
        };
        if may_repair && replica.is_steady_for(now, delay) {
            replica.reconfigure(env, RedisRole::ReplicaOf(master));
        }
    }

    fn switch_to(&mut self, env: &mut Env, master: usize) {
        self.reset(env, master, |party| matches!(party, Party::Node(_)));
        env.trace(format_args!("{self}"));
        env.publish(self.party, || Input::Switch, None);
    }

    /// Takes `master` for the master, and forgets all that it has seen of the instances that are meant.
    fn reset(&mut self, env: &mut Env, master: usize, is_meant: impl Fn(Party) -> bool) {
        self.instances.entry(Party::Node(master)).or_default();
        for (party, instance) in self.instances.iter_mut().filter(|it| is_meant(*it.0)) {
            instance.close(env);
            let id = (instance.id.take()).filter(|_| !matches!(party, Party::Node(_)));
            *instance = Monitored::new(env.now(), id);
        }
        (self.master, self.is_odown, self.failover) = (master, false, None);
        (self.vote.leader, self.abstains_until) = (None, Time::ZERO);
    }

    /// Goes through the text of `SENTINEL MASTER`, since the engine has a rule for reading that.
    fn report(&self, env: &Env) -> Report {
        let (master, state) = (
            self.watched(),
            self.failover.as_ref().map(StockFailover::state_name),
        );
        let flag = |is_set, name| if is_set { name } else { "" };
        let record = format!(
            "ip {} port 6379 runid {} flags master{}{}{} failover-state {} last-ping-sent {} \
             config-epoch {} num-other-sentinels {} quorum {}",
            node_address(self.master).host(),
            master.id.as_deref().unwrap_or_default(),
            flag(self.is_sdown(), ",s_down"),
            flag(!master.is_open(), ",disconnected"),
            flag(state.is_some(), ",failover_in_progress"),
            state.unwrap_or_default(),
            master.awaited_for(env.now()).as_millis(),
            self.config_epoch,
            self.count_peers(),
            env.layout.master.quorum,
        );
        let (record, named) = (
            Vec::from_iter(record.split(' ')),
            node_address(self.named_master()),
        );
        Report::parse(&record, &[named.host(), "6379"]).expect("the record is Sentinel's")
    }
}

impl Display for StockSentinel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            id,
            config_epoch,
            vote,
            is_running,
            ..
        } = self;
        let (master, is_sdown) = (self.named_master(), self.is_sdown());
        let failover = self.failover.as_ref().map(|it| (it.epoch, it.step()));
        write!(
            out,
            "sentinel {id} running={is_running} names node {master} in epoch {config_epoch}, \
             sdown={is_sdown}, {vote:?}, failover {failover:?}"
        )
    }
}
