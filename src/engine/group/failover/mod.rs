//! One failover that this voter runs, from its candidacy to the last replica's new master.
//! `docs/engine.md` has the diagram of its steps.

mod leader;
mod promotion;
mod reconfiguration;
mod request;
mod select;
mod state;
mod switchover;

pub(super) use promotion::history_of_named;
pub(super) use request::{FailoverRequest, RequestState};
pub(super) use state::{Failover, StepEnd, Trigger};

use super::view::View;
use crate::engine::context::Context;
use leader::Leader;
use state::Step;

/// Does what the present step can do now. Returns `None` while it has to wait.
pub(super) fn work(
    failover: &mut Failover,
    context: &mut Context,
    view: &mut View,
) -> Option<StepEnd> {
    let leader = &mut Leader {
        context,
        view,
        failover,
    };
    match &failover.step {
        Step::Elect => select::count_votes(leader),
        Step::Select => select::select(leader),
        Step::Notify(target) => switchover::notify(leader, target),
        Step::Pause(target) => switchover::pause(leader, target),
        Step::HandOver(target) => switchover::hand_over(leader, target),
        Step::Release(target) => switchover::release(leader, target),
        Step::Verify(target) => switchover::verify(leader, target),
        Step::CatchUp { target, donor } => promotion::catch_up(leader, target, donor),
        Step::Promote { target, held } => promotion::promote(leader, target, *held),
        Step::Reconfigure => {
            (failover.reconfiguration.review(context, view)).then_some(StepEnd::End)
        }
    }
}
