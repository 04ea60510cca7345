//! Where this proxy's traffic may go.

mod acknowledgers;
mod admission;
mod fence;
mod replicas;

use super::dispute;
use super::view::View;
use crate::engine::context::{Action, Context};
use crate::engine::event::Event;
use crate::engine::info::Info;
use crate::engine::limits::{ELECTION_TIMEOUT, PATIENCE};
use crate::engine::node::Node;
use crate::engine::time::Time;
use crate::findings::Complaint;
use crate::route::{self, HoldReason, Route, Target};
use acknowledgers::Acknowledgers;
pub(super) use admission::Admission;

pub(super) struct Router {
    admission: Admission,
    acknowledgers: Acknowledgers,
    /// Replies that the last master still owes may be passed on.
    previous_answers: bool,
    /// Since when a rival has waited for an election.
    disputed_since: Option<Time>,
    /// As last published.
    route: Route,
}

impl Router {
    pub fn new() -> Self {
        Self {
            admission: Admission::Pending,
            acknowledgers: Acknowledgers::default(),
            previous_answers: false,
            disputed_since: None,
            route: Route::new(Target::Hold(HoldReason::Unconfirmed)),
        }
    }

    /// Why traffic is held, if it is.
    pub fn hold(&self) -> Option<HoldReason> {
        hold_of(&self.route.target)
    }

    /// Whether any request has to wait.
    pub fn holds_requests(&self) -> bool {
        self.hold().is_some() || self.route.lacks_replicas
    }

    pub fn is_admitted(&self) -> bool {
        self.admission > Admission::Pending
    }

    /// Whether the voters are about to grant another in-sync set, by what this process sees.
    pub fn awaits_grant(&self) -> bool {
        !self.acknowledgers.is_settled()
    }

    pub fn acks_needed(&self) -> usize {
        self.acknowledgers.needed()
    }

    pub fn counts(&self, node: &Node) -> bool {
        self.acknowledgers.includes(node)
    }

    /// Whether no other voter's record of the in-sync set is to be had.
    pub fn is_on_its_own(&self, context: &Context, view: &View) -> bool {
        let is_only_voter = view.voters().count(context) == 1 && !context.membership.observer;
        is_only_voter
            || self.admission == Admission::ByOperator
            || !view.voters().all_record_in_sync()
    }

    /// Another process is the master, for which nothing has been granted yet.
    pub fn set_admission(&mut self, admission: Admission) {
        (self.admission, self.acknowledgers) = (admission, Acknowledgers::default());
    }

    /// No voter will confirm what an operator forced without them, and nor will a dead replica. So
    /// the fence must not wait for either.
    pub fn admit_by_operator(&mut self, view: &mut View) {
        self.admission = Admission::ByOperator;
        (view.each_node_mut()).for_each(|node| node.following.forget_followed());
    }

    /// Decides whether the replies that the present master still owes will count.
    pub fn handle_deposed(&mut self, context: &mut Context, view: &View) {
        let master = view.master();
        let was_served = matches!(self.hold(), None | Some(HoldReason::Unconfirmed));
        // A switchover makes a writable replica read-only at once. If its leader died first, the
        // node confirms writes that go nowhere.
        let info = master.info_since(master.observed.role_since() + PATIENCE);
        let takes_writes = info.is_some_and(Info::is_writable_replica);
        let answers = master.connection.is_identified() && master.health().is_responsive(context);
        self.previous_answers = was_served && answers && !takes_writes;
    }

    /// Publishes the route, if it has changed.
    pub fn advance(&mut self, context: &mut Context, view: &mut View) {
        self.admission = self.admission.reviewed(context, view);
        if self.is_admitted() {
            view.settle();
        }
        let disputed_since = self.disputed_since.unwrap_or(context.now);
        self.disputed_since = dispute::is_open(view).then_some(disputed_since);
        let target = self.target(context, view);
        let hold = hold_of(&target);
        // The master has stepped down, and its refusals are passed on at once. If the switchover's
        // leader has died, the next one closes its connections, and unread refusals would be in
        // doubt.
        if self.hold().is_none() && view.is_demoted() {
            self.previous_answers = !view.master().info().is_some_and(Info::is_writable_replica);
        }
        self.previous_answers &= matches!(hold, None | Some(HoldReason::Unconfirmed));
        let readers = match hold {
            None => replicas::readers(context.now, view),
            Some(_) => Vec::new(),
        };
        let is_on_its_own = self.is_on_its_own(context, view);
        (self.acknowledgers).advance(context, view, self.admission, is_on_its_own);
        let (acknowledgers, acks_needed) = (self.acknowledgers.addresses(view), self.acks_needed());
        let route = Route {
            previous_answers: self.previous_answers,
            distant_readers: replicas::distant(view, &readers, &self.route),
            readers,
            replicas: replicas::following(view),
            acks_needed,
            lacks_replicas: replicas::are_too_few(view, &acknowledgers, acks_needed),
            acknowledgers,
            target,
        };
        if route == self.route {
            return;
        }
        if hold != self.hold() {
            view.emit(context, hold.map_or(Event::HoldCleared, Event::Hold));
        }
        self.route = route.clone();
        let master = view.nodes().name().clone();
        context.actions.push_back(Action::Route { master, route });
    }

    /// Holds all traffic for good. A master that was being served still answers what it was sent.
    pub fn retire(self, context: &mut Context, view: &View) {
        let (master, mut route) = (view.nodes().name().clone(), Self::new().route);
        route.previous_answers = self.hold().is_none();
        context.actions.push_back(Action::Route { master, route });
    }

    fn target(&self, context: &mut Context, view: &View) -> Target {
        let master = view.master();
        let is_refused = (master.health().complaint()).is_some_and(Complaint::is_about_credentials);
        let hold = match view.config().run_id() {
            _ if view.is_restarted() => HoldReason::Restarted,
            // A master that answers with errors is still served, so that the apps see them.
            _ if master.is_down() && !master.health().is_erring() => HoldReason::Unreachable,
            _ if !self.is_admitted() && is_refused => HoldReason::Refused,
            _ if !self.is_admitted() => HoldReason::Unconfirmed,
            // A rival awaits an election, and one write here could leave two masters with writes.
            // The hold is limited, since that election may never come.
            _ if self.disputed_since.is_some()
                && !context.lasted(self.disputed_since, ELECTION_TIMEOUT) =>
            {
                HoldReason::Unconfirmed
            }
            _ if view.settings().fence && fence::is_closed(context, view) => HoldReason::Fenced,
            Some(run_id) if !view.is_demoted() => {
                return Target::Serve(route::Node {
                    address: master.address().clone(),
                    run_id: run_id.to_string(),
                });
            }
            _ => HoldReason::Unconfirmed,
        };
        Target::Hold(hold)
    }
}

fn hold_of(target: &Target) -> Option<HoldReason> {
    match target {
        Target::Serve(_) => None,
        Target::Hold(hold) => Some(*hold),
    }
}
