//! What nodes have run, beside what apps were told. Either can come first, since a partition can
//! hold a request back until long after its app has had an error.

use std::collections::BTreeMap;

use super::command::{Command, ReceiptKey, State, Tag};
use crate::config::{Connections, InDoubt};

/// One execution of a request. Its number is the node's reply.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub tag: Tag,
    /// That of the connection on which it ran.
    pub state: State,
    pub wire: usize,
    pub write: Option<usize>,
    pub mark: Option<(ReceiptKey, u64)>,
}

#[derive(Default)]
enum Promise {
    #[default]
    None,
    /// The app was told this, which means that the request has had no effect and will have none.
    NeverRuns(String),
    /// It is in doubt. If it runs, then as this user, in this database.
    RunsOnlyIn(State),
}

#[derive(Default)]
struct Request {
    /// The runs that had an effect.
    runs: Vec<usize>,
    promise: Promise,
    is_queued: bool,
    /// On the first request of a transaction whose EXEC was sent, all of its requests.
    transaction: Vec<Tag>,
}

#[derive(Default)]
pub(super) struct Ledger {
    requests: Vec<Request>,
    runs: Vec<Run>,
    policy: Option<InDoubt>,
    shares_subscriptions: bool,
    /// For each receipt's key, the lowest number that a master has reported.
    marks_read: BTreeMap<ReceiptKey, u64>,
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

    pub fn is_queued(&self, tag: Tag) -> bool {
        self.requests[tag].is_queued
    }

    pub fn note_mark_read(&mut self, key: ReceiptKey, number: u64) {
        let lowest = self.marks_read.entry(key).or_insert(number);
        *lowest = number.min(*lowest);
    }

    pub fn note_given_up(&mut self, wire: usize, next_wire: usize) {
        self.given_up.insert(wire, next_wire);
    }

    pub fn new_tag(&mut self, is_queued: bool) -> Tag {
        self.requests.push(Request {
            is_queued,
            ..Request::default()
        });
        self.requests.len() - 1
    }

    pub fn note_exec_sent(&mut self, transaction: Vec<Tag>) {
        if let Some(&first) = transaction.first() {
            self.requests[first].transaction = transaction;
        }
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

    /// A node is about to run these as a link's marked batch. An app's transaction may be in it,
    /// whole and with nothing in between.
    pub fn check_batch(&self, mut tags: &[Tag]) {
        while let Some(&first) = tags.first() {
            let length = self.requests[first].transaction.len().clamp(1, tags.len());
            if self.is_queued(first) {
                self.check_commit(&tags[..length]);
            }
            tags = &tags[length..];
        }
    }

    /// Returns the run's number. `history` is the writes that the node has.
    pub fn note_run(
        &mut self,
        command: Command,
        run: Run,
        is_queued: bool,
        history: &[usize],
    ) -> usize {
        let (number, request) = (self.runs.len(), &mut self.requests[run.tag]);
        self.runs.push(run);
        assert_eq!(
            request.is_queued, is_queued,
            "{command:?} runs on the wrong side of a MULTI"
        );
        if command.has_effect() {
            // A blocking pop is the one write that the proxy promises to repeat.
            let may_repeat = matches!(command, Command::Pop(..)) && !is_queued;
            let is_undone = |earlier: &usize| match self.policy {
                Some(InDoubt::Resend) => true,
                Some(InDoubt::Resolve) => self.runs[*earlier]
                    .write
                    .is_some_and(|write| !history.contains(&write)),
                _ => false,
            };
            assert!(
                may_repeat || request.runs.iter().all(is_undone),
                "{command:?} runs twice"
            );
            let is_script = matches!(command, Command::Eval(_) | Command::EvalFailing(_));
            // A frozen node runs the first attempt only after the second.
            let succeeds = |old, new| self.given_up.get(&old).is_some_and(|next| new >= *next);
            let was_given_up = |other: &usize| {
                let other = self.runs[*other].wire;
                succeeds(other, run.wire) || succeeds(run.wire, other)
            };
            assert!(
                !(is_script && request.runs.iter().any(was_given_up)),
                "{command:?} may have stalled a master, and runs again"
            );
            request.runs.push(number);
            self.check_promise(run.tag);
        }
        number
    }

    pub fn note_refused(&mut self, tag: Tag, reply: &[u8]) {
        let reply = String::from_utf8_lossy(reply).trim_end().to_owned();
        self.requests[tag].promise = Promise::NeverRuns(reply);
        self.check_promise(tag);
    }

    pub fn note_in_doubt(&mut self, tag: Tag, state: State) {
        self.requests[tag].promise = Promise::RunsOnlyIn(state);
        self.check_promise(tag);
    }

    /// Redis's refusal of a second attempt says nothing of the first. With receipts, some master
    /// must have said that it does not have the first. `-MASTERDOWN` speaks of all attempts.
    fn may_be_refused_after(&self, runs: &[usize], reply: &str) -> bool {
        let is_disowned = |run: &usize| {
            let mark = self.runs[*run].mark;
            mark.is_some_and(|(key, number)| {
                self.marks_read.get(&key).is_some_and(|read| *read < number)
            })
        };
        !reply.starts_with("-MASTERDOWN ")
            && (self.policy == Some(InDoubt::Resend) || runs.iter().all(is_disowned))
    }

    fn check_promise(&self, tag: Tag) {
        let request = &self.requests[tag];
        match (request.runs.last().copied(), &request.promise) {
            (None, _) | (_, Promise::None) => {}
            (_, Promise::NeverRuns(reply)) if self.may_be_refused_after(&request.runs, reply) => {}
            (Some(_), Promise::NeverRuns(reply)) => panic!("request {tag} runs despite {reply}"),
            (Some(run), Promise::RunsOnlyIn(state)) => assert_eq!(
                self.runs[run].state.identity(),
                state.identity(),
                "request {tag} runs in another state than its app's"
            ),
        }
    }
}
