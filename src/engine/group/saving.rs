//! Decides when the state file must be written, by comparing a master's state with what was last
//! saved. It also tells which parts of that state a crash could no longer undo.

use std::time::Duration;

use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::in_sync::{Alone, InSyncRecord, Member, Standing};
use crate::engine::info::Segment;
use crate::engine::rival::UnheardWrites;
use crate::engine::saved::{SavedMaster, SavedNode};
use crate::engine::sighting::Sighting;
use crate::engine::time::Time;
use crate::status::Vote;

/// Offsets and key counts that have drifted are saved at most this often.
const DRIFT_SAVE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct LastSaved {
    /// What the state file has or is about to get, and the same without its moving figures.
    value: Option<(SavedMaster, SavedMaster)>,
    changed_at: Time,
    /// Each with the revision since which every write has had it. A fact that ends and comes back
    /// gets a new revision, because a write without it may still be under way.
    facts: Vec<(Fact, u64)>,
}

/// A part of the state on which others rely, so that it counts only once it is on disk.
#[derive(PartialEq)]
pub(super) enum Fact {
    /// What a voter stands by once it reports that it has saved.
    Commitments {
        config_epoch: u64,
        settled: bool,
        master: Address,
        /// `None` while it may not vote.
        vote: Option<Vote>,
        /// The listed nodes, each with whether it has answered a voter.
        nodes: Vec<(Address, bool)>,
    },
    /// The whole in-sync record, for the master at this address.
    InSync(Address, InSyncRecord),
    /// That master may count this member, or with `None` may go on alone.
    Grant(Address, Option<Member>),
}

impl LastSaved {
    /// `saved` is what the state file had at start-up.
    pub fn new(saved: Option<&SavedMaster>) -> Self {
        saved.map_or_else(Self::default, |saved| Self {
            value: Some((saved.clone(), without_figures(saved))),
            changed_at: Time::ZERO,
            facts: Fact::all_of(saved).map(|fact| (fact, 0)).collect(),
        })
    }

    /// An observer keeps no state, and nobody relies on its word.
    pub fn is_on_disk(&self, context: &Context, fact: &Fact) -> bool {
        let revision = self.revision_of(fact);
        context.membership.observer || revision.is_some_and(|at| at <= context.saved_revision)
    }

    /// Has the next review save the state, however little it has changed.
    pub fn expire(&mut self) {
        self.value = None;
    }

    /// Asks for a write if `current` differs enough. `streams` are those that the nodes are on.
    pub fn review<'a>(
        &mut self,
        context: &mut Context,
        current: SavedMaster,
        mut streams: impl Iterator<Item = &'a Segment>,
    ) {
        let outline = without_figures(&current);
        if let Some((saved, _)) = self.value.as_ref().filter(|(_, it)| *it == outline) {
            // Of the history's branches only those matter that place a node. Voters pass the
            // others back and forth.
            let places = |state: &SavedMaster, it| state.hard_state.history.reach(it).is_some();
            let has_branched = streams.any(|it| places(&current, it) && !places(saved, it));
            let may_save_drift = context.now >= self.changed_at + DRIFT_SAVE_PERIOD;
            if !(has_branched || may_save_drift && has_drifted(&current, saved)) {
                return;
            }
        }
        let revision = context.ask_for_write();
        let stamp = |fact| {
            let since = self.revision_of(&fact).unwrap_or(revision);
            (fact, since)
        };
        self.facts = Fact::all_of(&current).map(stamp).collect();
        (self.value, self.changed_at) = (Some((current, outline)), context.now);
    }

    fn revision_of(&self, fact: &Fact) -> Option<u64> {
        Some(self.facts.iter().find(|(known, _)| known == fact)?.1)
    }
}

impl Fact {
    pub fn commitments(state: &SavedMaster) -> Self {
        let (hard, listed) = (&state.hard_state, state.nodes().filter(|node| node.listed));
        let entry = |node: &SavedNode| (node.address.clone(), node.member.is_some());
        Self::Commitments {
            config_epoch: hard.config_epoch,
            settled: hard.settled,
            master: state.master.address.clone(),
            vote: hard.voting.then(|| hard.vote.clone()),
            nodes: listed.map(entry).collect(),
        }
    }

    fn all_of(state: &SavedMaster) -> impl Iterator<Item = Self> {
        let (master, mut facts) = (&state.master.address, vec![Self::commitments(state)]);
        if let Some(record) = &state.in_sync {
            let counted = (record.members.iter()).filter(|it| it.standing == Standing::Counted);
            let alone = (record.alone == Alone::Granted).then_some(None);
            let grants = counted.cloned().map(Some).chain(alone);
            facts.extend(grants.map(|member| Self::Grant(master.clone(), member)));
            facts.push(Self::InSync(master.clone(), record.clone()));
        }
        facts.into_iter()
    }
}

/// The state without what moves with every write that an app makes. Any change to the rest is
/// saved at once, and the figures of that moment go along.
fn without_figures(state: &SavedMaster) -> SavedMaster {
    let mut state = state.clone();
    state.hard_state.history.keep_only_present_stream();
    if state.unheard_writes != UnheardWrites::Some {
        state.unheard_writes = UnheardWrites::None;
    }
    let nodes = state.replicas.iter_mut().chain([&mut state.master]);
    let sightings = nodes.filter_map(|node| node.sighting.as_mut());
    sightings.for_each(Sighting::keep_only_verdict);
    state
}

fn has_drifted(current: &SavedMaster, saved: &SavedMaster) -> bool {
    let pairs = || {
        let nodes = current.nodes().zip(saved.nodes());
        nodes.filter_map(|(now, then)| now.sighting.as_ref().zip(then.sighting.as_ref()))
    };
    // The verdict alone does not tell which of two lagging replicas has more.
    let several_lag = pairs().filter(|(seen, _)| seen.behind).count() > 1;
    pairs().any(|(seen, saved)| {
        seen.has_drifted_from(saved) || several_lag && seen.behind && seen.held != saved.held
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::context::Membership;

    /// A master with one replica, which is level and holds 1,000 keys.
    struct Voter {
        context: Context,
        state: SavedMaster,
        last_saved: LastSaved,
    }

    impl Voter {
        fn new() -> Self {
            let address = |port| Address::new("10.0.0.1", port);
            let held = Segment {
                id: "stream".into(),
                end: 0,
            };
            let (mut state, mut replica) = (
                SavedMaster::new(address(1)),
                SavedNode::new(address(2), true),
            );
            replica.sighting = Some(Sighting {
                run_id: "run".into(),
                judged_at: held.clone(),
                held,
                keys: 1000,
                volatile_hashes: 0,
                behind: false,
            });
            (state.replicas, state.in_sync) = (vec![replica], Some(InSyncRecord::default()));
            let membership = Membership::voter_at(&address(3));
            let mut context = Context::new("own".into(), membership, 0, Time::ZERO, 1);
            context.saved_revision = context.revision;
            Self {
                context,
                last_saved: LastSaved::new(Some(&state)),
                state,
            }
        }

        /// Whether this change asks for a write.
        fn saves(&mut self, change: impl FnOnce(&mut SavedMaster)) -> bool {
            let before = self.context.revision;
            change(&mut self.state);
            (self.last_saved).review(&mut self.context, self.state.clone(), std::iter::empty());
            self.context.revision > before
        }

        fn has_saved(&self, fact: &Fact) -> bool {
            self.last_saved.is_on_disk(&self.context, fact)
        }
    }

    fn sighting(state: &mut SavedMaster) -> &mut Sighting {
        state.replicas[0].sighting.as_mut().unwrap()
    }

    #[test]
    fn offsets_are_never_a_reason_to_save_and_a_verdict_always_is() {
        let mut voter = Voter::new();
        voter.context.now += 60 * DRIFT_SAVE_PERIOD;
        assert!(!voter.saves(|state| sighting(state).held.end += 500));
        assert!(!voter.saves(|state| sighting(state).judged_at.end += 500));
        assert!(voter.saves(|state| sighting(state).behind = true));
        assert!(voter.saves(|state| sighting(state).behind = false));
    }

    #[test]
    fn a_key_count_that_drifts_is_saved_once_a_period() {
        let mut voter = Voter::new();
        voter.context.now += DRIFT_SAVE_PERIOD;
        assert!(!voter.saves(|state| sighting(state).keys += 10));
        assert!(voter.saves(|state| sighting(state).keys *= 2));
        assert!(!voter.saves(|state| sighting(state).keys *= 2));
        voter.context.now += DRIFT_SAVE_PERIOD;
        assert!(voter.saves(|_| {}));
    }

    #[test]
    fn a_vote_counts_once_it_is_written_whatever_else_has_changed_since() {
        let mut voter = Voter::new();
        voter.saves(|state| (state.hard_state.voting, state.hard_state.vote.epoch) = (true, 1));
        assert!(!voter.has_saved(&Fact::commitments(&voter.state)));
        voter.context.saved_revision = voter.context.revision;
        voter.saves(|state| sighting(state).behind = true);
        assert!(voter.has_saved(&Fact::commitments(&voter.state)));
    }

    #[test]
    fn a_grant_that_ended_and_came_back_must_be_written_again() {
        let mut voter = Voter::new();
        let grant = Fact::Grant(voter.state.master.address.clone(), None);
        let alone = |to| move |state: &mut SavedMaster| state.in_sync.as_mut().unwrap().alone = to;
        voter.saves(alone(Alone::Granted));
        voter.context.saved_revision = voter.context.revision;
        assert!(voter.has_saved(&grant));
        voter.saves(alone(Alone::Withdrawn));
        voter.saves(alone(Alone::Granted));
        assert!(!voter.has_saved(&grant));
    }
}
