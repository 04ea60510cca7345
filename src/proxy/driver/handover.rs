//! A worker's part in an upgrade, in the process that leaves and in the one that comes.
//!
//! While two processes have the same sockets, neither may touch them. A worker ensures that by blocking
//! its thread, so no turn or task runs and no request pays for a check.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::relay;
use super::shipment::{self, Shipment, Shipped};
use super::upstream::Upstream;
use crate::net::Channel;
use crate::proxy::multiplexer::{Obstacle, SocketOf};
use crate::threads::lock;

/// How long no client is read while requests that are under way finish.
const QUIET_PATIENCE: Duration = Duration::from_millis(100);
const QUIET_POLL: Duration = Duration::from_millis(1);
/// The worker stays on the rolls of the nodes until its successor has had time to join them.
const OVERLAP: Duration = Duration::from_millis(200);

pub(super) type Upstreams = HashMap<String, Rc<Upstream>>;

/// Dropping the sender of either kind's orders calls the hand-over off.
pub(crate) struct Leaving {
    pub orders: Receiver<LeavingOrder>,
    /// One when the worker stands still or has failed to, and one when it has shipped its clients.
    pub reports: SyncSender<io::Result<Headcount>>,
}

pub(crate) enum LeavingOrder {
    Ship(Arc<Mutex<Channel>>),
    LetGo { grace: Duration },
}

pub(crate) struct Arriving {
    pub orders: Receiver<ArrivingOrder>,
    pub report: SyncSender<io::Result<()>>,
}

pub(crate) enum ArrivingOrder {
    TakeIn(Box<Shipment>, Vec<OwnedFd>),
    Report,
    Serve,
}

impl Leaving {
    pub(super) fn decline(self, obstacle: String) {
        self.reports.send(Err(io::Error::other(obstacle))).ok();
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Headcount {
    pub clients: usize,
    /// Those of them that use TLS, and so are closed at a quiet point.
    pub tls_clients: usize,
}

/// Returns false if the clients stay here. Otherwise it returns when the last relay has ended.
pub(super) async fn leave(upstreams: &Upstreams, leaving: Leaving) -> bool {
    let pause = |is_paused| {
        (upstreams.values()).for_each(|it| it.handle().with(|it| it.pause_intake(is_paused)));
    };
    pause(true);
    if let Err(obstacle) = become_quiet(upstreams).await {
        pause(false);
        leaving.decline(obstacle);
        return false;
    }
    let Some((shipped, grace)) = stand_still(upstreams, &leaving) else {
        pause(false);
        return false;
    };
    let mut relays = JoinSet::new();
    for (upstream, shipped) in upstreams.values().zip(shipped) {
        let mut sockets = upstream.give_up_sockets();
        for (owner, successor) in shipped.relays {
            if let Some(tls) = sockets.remove(owner) {
                upstream.handle().event_loop.release(&tls);
                // A link lasts as long as the next process needs it. A client is about to be closed.
                let limit = match owner {
                    SocketOf::Client(_) => grace,
                    SocketOf::Link(..) => Duration::MAX,
                };
                relays.spawn_local(timeout(limit, relay::run(tls, successor)));
            }
        }
    }
    sleep(OVERLAP).await;
    (upstreams.values()).for_each(|it| it.handle().with(|it| it.abandon()));
    relays.join_all().await;
    true
}

/// It always waits once, so that the turns that are due have been taken.
async fn become_quiet(upstreams: &Upstreams) -> Result<(), String> {
    let deadline = Instant::now() + QUIET_PATIENCE;
    loop {
        sleep(QUIET_POLL).await;
        let obstacle = upstreams.iter().find_map(|(master, upstream)| {
            Some((master, upstream.handle().with(|it| it.obstacle())?))
        });
        match obstacle {
            None => return Ok(()),
            Some(_) if Instant::now() < deadline => {}
            Some((master, Obstacle::NewMaster)) => {
                return Err(format!("{master} is changing its master"));
            }
            Some((master, Obstacle::App(id))) => {
                return Err(format!("app {id} of {master} has requests under way"));
            }
        }
    }
}

/// `None` if the hand-over is called off.
fn stand_still(upstreams: &Upstreams, leaving: &Leaving) -> Option<(Vec<Shipped>, Duration)> {
    leaving.reports.send(Ok(Headcount::default())).ok()?;
    let LeavingOrder::Ship(channel) = leaving.orders.recv().ok()? else {
        return None;
    };
    let ship = |upstream: &Rc<Upstream>| shipment::send(upstream, &mut lock(&channel));
    let (shipped, report) = match upstreams.values().map(ship).collect::<io::Result<Vec<_>>>() {
        Ok(shipped) => {
            let headcount = Headcount {
                clients: shipped.iter().map(|it| it.clients).sum(),
                tls_clients: shipped.iter().map(Shipped::tls_clients).sum(),
            };
            (Some(shipped), Ok(headcount))
        }
        Err(error) => (None, Err(error)),
    };
    drop(channel);
    leaving.reports.send(report).ok()?;
    match leaving.orders.recv().ok()? {
        LeavingOrder::LetGo { grace } => Some((shipped?, grace)),
        LeavingOrder::Ship(_) => None,
    }
}

/// Returns false if the hand-over is called off.
pub(super) fn arrive(upstreams: &Upstreams, arriving: &Arriving) -> bool {
    let mut outcome = Ok(());
    for order in &arriving.orders {
        match order {
            ArrivingOrder::TakeIn(shipment, descriptors) => {
                let upstream = upstreams.get(&shipment.master);
                let upstream = upstream.ok_or_else(|| io::Error::other("a master is unknown"));
                outcome =
                    outcome.and_then(|()| shipment::receive(upstream?, *shipment, descriptors));
            }
            ArrivingOrder::Report => drop(
                arriving
                    .report
                    .send(std::mem::replace(&mut outcome, Ok(()))),
            ),
            ArrivingOrder::Serve => return true,
        }
    }
    false
}
