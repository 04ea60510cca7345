//! What nodes have run, beside what apps were told. Either can come first, since a partition can
//! hold a request back until long after its app has had an error.

use std::collections::{BTreeMap, BTreeSet};

use super::freshness::Freshness;
use crate::config::{Connections, InDoubt};
use crate::simulator::command::{CallerState, DataCommand, Tag};

/// One execution of a request. Its number is the node's reply.
#[derive(Clone, Copy)]
pub struct Run {
    pub tag: Tag,
    /// The state of the connection on which it ran.
    pub state: CallerState,
    pub wire: usize,
    pub node: usize,
    /// Its id as a write, if it has an effect. A published message has one too.
    pub write: Option<usize>,
    /// The opening mark of its batch was refused.
    pub is_unopened: bool,
}

/// What an app's reply has told it about a request that did not simply succeed.
#[derive(Default)]
enum Assurance {
    #[default]
    None,
    /// The app was told this, which means that the request has had no effect and will have none.
    NeverRuns(String),
    /// It is in doubt. If it runs, then as this user, in this database.
    RunsOnlyIn(CallerState),
}

#[derive(Default)]
struct LedgerEntry {
    /// The runs that had an effect.
    runs: Vec<usize>,
    assurance: Assurance,
    is_queued: bool,
    /// On the first request of a transaction whose EXEC was sent, all of its requests.
    transaction: Vec<Tag>,
}

/// What a new master had when it told a listener of its promotion.
struct Testimony {
    node: usize,
    /// How many requests there were by then.
    requests: usize,
    history: Vec<usize>,
}

#[derive(Default)]
pub struct Ledger {
    pub freshness: Freshness,
    requests: Vec<LedgerEntry>,
    runs: Vec<Run>,
    /// `None` for the default.
    policy: Option<InDoubt>,
    shares_subscriptions: bool,
    testimonies: Vec<Testimony>,
    /// The runs whose replies a proxy has read.
    answered: BTreeSet<usize>,
    /// For each wire, how many refusals of marks its proxy has not read.
    unseen_refusals: BTreeMap<usize, usize>,
    /// The wires that a proxy has closed because it gave their node up, each with the first
    /// wire that was opened after that.
    given_up: BTreeMap<usize, usize>,
}

impl Ledger {
    pub fn set_policy(&mut self, policy: InDoubt, subscriptions: Connections) {
        self.policy = Some(policy);
        self.shares_subscriptions = subscriptions == Connections::Shared;
    }

    pub fn shares_subscriptions(&self) -> bool {
        self.shares_subscriptions
    }

    pub fn note_testimony(&mut self, node: usize, history: &[usize]) {
        self.testimonies.push(Testimony {
            node,
            requests: self.requests.len(),
            history: history.to_vec(),
        });
    }

    pub fn note_mark_refused(&mut self, wire: usize) {
        *self.unseen_refusals.entry(wire).or_default() += 1;
    }

    /// A proxy has taken these whole replies from the wire.
    pub fn note_read(&mut self, wire: usize, replies: &[u8]) {
        for line in str::from_utf8(replies).unwrap().lines() {
            if line.starts_with("-BUSY ") {
                *self.unseen_refusals.get_mut(&wire).unwrap() -= 1;
            }
            let number = line.strip_prefix(':').or(line.strip_prefix("-FAILED "));
            let is_its_run = |run: &usize| self.runs.get(*run).is_some_and(|it| it.wire == wire);
            let run = number.and_then(|it| it.parse().ok()).filter(is_its_run);
            self.answered.extend(run);
        }
    }

    /// The one case that `docs/receipts.md` leaves open: the opening mark was refused, the refusal
    /// was lost, and `node` has replaced the master.
    fn is_beyond_receipts(&self, run: &Run, node: usize) -> bool {
        let unseen = self.unseen_refusals.get(&run.wire);
        run.is_unopened && run.node != node && unseen.is_some_and(|count| *count > 0)
    }

    pub fn note_given_up(&mut self, wire: usize, next_wire: usize) {
        self.given_up.insert(wire, next_wire);
    }

    pub fn new_tag(&mut self, is_queued: bool) -> Tag {
        self.requests.push(LedgerEntry {
            is_queued,
            ..LedgerEntry::default()
        });
        self.requests.len() - 1
    }

    pub fn note_exec_sent(&mut self, transaction: Vec<Tag>) {
        if let Some(&first) = transaction.first() {
            self.requests[first].transaction = transaction;
        }
    }

    pub fn count_runs(&self) -> usize {
        self.runs.len()
    }

    pub fn run(&self, number: usize) -> Run {
        self.runs[number]
    }

    /// A node is about to run these as one transaction.
    pub fn check_commit(&self, tags: &[Tag]) {
        let sent = tags.first().map(|&first| &self.requests[first].transaction);
        assert!(
            sent.is_none_or(|sent| sent == tags),
            "requests {tags:?} run as a transaction that no app has sent"
        );
    }

    /// Returns the run's number. `history` is the writes that the node has.
    pub fn note_run(
        &mut self,
        command: DataCommand,
        run: Run,
        is_queued: bool,
        history: &[usize],
    ) -> usize {
        let (number, request) = (self.runs.len(), &self.requests[run.tag]);
        self.runs.push(run);
        assert_eq!(
            request.is_queued, is_queued,
            "{command:?} runs on the wrong side of a MULTI"
        );
        if command.has_effect() {
            // A blocking pop is the one write that the proxy promises to repeat.
            let is_pop = matches!(command, DataCommand::Pop(..)) && !is_queued;
            // A replica accepts a message, so a first attempt that arrives late runs on a deposed
            // master as it would have in time. Nothing of it is replicated.
            let is_on_replica = run.write.is_some_and(|write| !history.contains(&write));
            let is_resolved = matches!(self.policy, Some(InDoubt::Resolve) | None);
            let is_late_message = matches!(command, DataCommand::Publish(..)) && is_on_replica;
            let may_repeat = is_pop || is_late_message && is_resolved;
            let is_undone = |earlier: &usize| match self.policy {
                Some(InDoubt::Resend) => true,
                Some(InDoubt::Resolve) | None => {
                    let earlier = &self.runs[*earlier];
                    earlier.write.is_some_and(|write| !history.contains(&write))
                        || self.is_beyond_receipts(earlier, run.node)
                }
                _ => false,
            };
            assert!(
                may_repeat || request.runs.iter().all(is_undone),
                "{command:?} runs twice"
            );
            let is_script = matches!(command, DataCommand::Eval(_) | DataCommand::EvalFailing(_));
            // The attempts may run in either order, since a frozen node runs the first one late.
            let succeeds = |old, new| self.given_up.get(&old).is_some_and(|next| new >= *next);
            let was_given_up = |other: &usize| {
                // A script that its master has answered did not stall that master.
                let (is_answered, other) = (self.answered.contains(other), self.runs[*other].wire);
                succeeds(other, run.wire) && !is_answered || succeeds(run.wire, other)
            };
            assert!(
                !(is_script && request.runs.iter().any(was_given_up)),
                "{command:?} may have stalled a master, and runs again"
            );
            self.requests[run.tag].runs.push(number);
            self.check_assurance(run.tag);
        }
        number
    }

    pub fn note_refused(&mut self, tag: Tag, reply: &[u8]) {
        let reply = String::from_utf8_lossy(reply).trim_end().to_owned();
        self.requests[tag].assurance = Assurance::NeverRuns(reply);
        self.check_assurance(tag);
    }

    pub fn note_in_doubt(&mut self, tag: Tag, state: CallerState) {
        self.requests[tag].assurance = Assurance::RunsOnlyIn(state);
        self.check_assurance(tag);
    }

    /// Redis's refusal of a second attempt says nothing of the first. With receipts, some master
    /// must have said that it does not have the first. `-MASTERDOWN` speaks of all attempts.
    fn may_be_refused_after(&self, runs: &[usize], reply: &str) -> bool {
        let is_disowned = |run: &usize| {
            let run = &self.runs[*run];
            self.testimonies.iter().any(|it| {
                let lacks = run.write.is_some_and(|write| !it.history.contains(&write));
                it.node != run.node
                    && it.requests > run.tag
                    && (lacks || self.is_beyond_receipts(run, it.node))
            })
        };
        !reply.starts_with("-MASTERDOWN ")
            && (self.policy == Some(InDoubt::Resend) || runs.iter().all(is_disowned))
    }

    fn check_assurance(&self, tag: Tag) {
        let request = &self.requests[tag];
        match (request.runs.last().copied(), &request.assurance) {
            (None, _) | (_, Assurance::None) => {}
            (_, Assurance::NeverRuns(reply)) if self.may_be_refused_after(&request.runs, reply) => {
            }
            (Some(_), Assurance::NeverRuns(reply)) => panic!("request {tag} runs despite {reply}"),
            (Some(run), Assurance::RunsOnlyIn(state)) => assert_eq!(
                self.runs[run].state.identity(),
                state.identity(),
                "request {tag} runs in another state than its app's"
            ),
        }
    }
}
