//! Where traffic goes now: the one thing that the control plane and the data plane share.
//!
//! Routes travel from the engine to the workers, and hints travel back.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::config::Address;
use crate::findings::Finding;
use crate::threads::lock;

/// Where a leader, which may be of another proxy, gives the workers notice of a switchover.
pub(crate) const NOTICE_CHANNEL: &str = "__standfast__:watchers";

/// Workers repeat their complaints every second, for as long as they have them.
const COMPLAINT_LIFETIME: Duration = Duration::from_secs(3);

/// The routes by which masters are served, as one engine leaves them to the next.
pub(crate) type Served = HashMap<String, Destinations>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Destinations {
    pub master: Node,
    pub readers: Vec<Node>,
}

/// One Redis process. A restart at the same address is another node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub address: Address,
    /// Checked on every new backend connection, before any client's request goes out on it.
    pub run_id: String,
}

/// Why requests must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HoldReason {
    /// No master has been confirmed yet.
    Unconfirmed,
    /// No master has been confirmed, because the proxy cannot log in to it.
    Refused,
    /// The master has not answered at all. One that is busy with a script is still served, so
    /// that `SCRIPT KILL` reaches it.
    Unreachable,
    /// The other voters may have replaced the master without our knowing.
    Fenced,
    /// The master came back without its history.
    Restarted,
}

impl fmt::Display for HoldReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unconfirmed => "no master is confirmed",
            Self::Refused => {
                "this proxy cannot log in to Redis: its own password or a certificate is wrong"
            }
            Self::Unreachable => "the master does not answer",
            Self::Fenced => "this proxy is cut off from the other voters",
            Self::Restarted => "the master restarted without its data",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Serve(Node),
    /// No new request is sent to the master, and none of its replies is delivered unless
    /// `previous_answers`. Connections stay open for `hold_timeout`, so a hold that ends with the
    /// same node costs no request.
    Hold(HoldReason),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub target: Target,
    /// The previous master still answers, as in a switchover. Requests in flight there are given
    /// time to be refused and sent again, instead of being declared in doubt at once. That begins
    /// while its successor is still awaited.
    pub previous_answers: bool,
    /// Healthy replicas that are fresh enough to serve reads.
    pub readers: Vec<Node>,
    /// Those of `readers` that are used only while all the others fail.
    pub distant_readers: Vec<Address>,
    /// The replicas that follow the master, of which any might succeed it.
    pub replicas: Vec<Address>,
    /// The replicas whose acknowledgement makes a write durable, each with the address at which it is
    /// reached, and then the others under which the master may list it.
    pub acknowledgers: Vec<Vec<Address>>,
    /// How many of `acknowledgers` must have a write before its reply is delivered. It can be 0, or more than
    /// there are, and it changes while writes wait.
    pub acks_needed: usize,
    /// Too few of `acknowledgers` follow the master, so a write could not be confirmed.
    pub lacks_replicas: bool,
}

impl Route {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            previous_answers: false,
            readers: Vec::new(),
            distant_readers: Vec::new(),
            replicas: Vec::new(),
            acknowledgers: Vec::new(),
            acks_needed: 0,
            lacks_replicas: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hint {
    /// A connection broke, or the node refused a request or is not the process that the route names.
    Trouble,
    /// A new connection was turned away, which the control plane's old ones would not show.
    TurnedAway,
}

/// The current route of every master, by name.
#[derive(Default)]
pub(crate) struct Routes {
    current: ArcSwap<HashMap<String, Arc<Route>>>,
    changed: watch::Sender<()>,
    hinted: Mutex<BTreeSet<(String, Hint)>>,
    hint_arrived: Notify,
    /// Each with its master, and when it was last made.
    complaints: Mutex<Vec<(String, Finding, Instant)>>,
}

impl Routes {
    /// A master that has no route yet is held.
    pub fn get(&self, master: &str) -> Arc<Route> {
        let published = self.current.load().get(master).cloned();
        published.unwrap_or_else(|| Arc::new(Route::new(Target::Hold(HoldReason::Unconfirmed))))
    }

    /// Replaces a master's route and wakes the workers, unless nothing changed.
    pub fn publish(&self, master: &str, route: Route) {
        if *self.get(master) == route {
            return;
        }
        let route = Arc::new(route);
        self.current.rcu(|current| {
            let mut next = HashMap::clone(current);
            next.insert(master.to_owned(), Arc::clone(&route));
            next
        });
        self.changed.send_replace(());
    }

    /// Fires after each change to any route.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn served(&self) -> Served {
        let destinations = |(name, route): (&String, &Arc<Route>)| match &route.target {
            Target::Serve(master) => {
                let (master, readers) = (master.clone(), route.readers.clone());
                Some((name.clone(), Destinations { master, readers }))
            }
            Target::Hold(_) => None,
        };
        self.current
            .load()
            .iter()
            .filter_map(destinations)
            .collect()
    }

    /// Returns once a new engine has served the master, or has found a reason not to.
    pub async fn first_verdict(&self, master: &str) -> Target {
        let is_pending = |target: &Target| *target == Target::Hold(HoldReason::Unconfirmed);
        let mut changes = self.subscribe();
        // The sender is ours, so this cannot fail.
        (changes.wait_for(|()| !is_pending(&self.get(master).target)))
            .await
            .ok();
        self.get(master).target.clone()
    }

    /// Asks the control plane to look at a master now. A hint is never a verdict.
    pub fn hint(&self, master: &str, hint: Hint) {
        lock(&self.hinted).insert((master.to_owned(), hint));
        self.hint_arrived.notify_one();
    }

    /// Has the status show what only a worker can see.
    pub fn complain(&self, master: &str, finding: Finding) {
        let mut all = lock(&self.complaints);
        all.retain(|(name, known, _)| name != master || !known.is_same_as(&finding));
        all.push((master.to_owned(), finding, Instant::now()));
    }

    pub fn complaints(&self, master: &str) -> Vec<Finding> {
        let mut all = lock(&self.complaints);
        all.retain(|(_, _, at)| at.elapsed() < COMPLAINT_LIFETIME);
        let own = all.iter().filter(|(name, ..)| name == master);
        own.map(|(_, finding, _)| finding.clone()).collect()
    }

    /// Waits for hints, and returns each with its master. Cancel safe.
    pub async fn hints(&self) -> BTreeSet<(String, Hint)> {
        self.hint_arrived.notified().await;
        std::mem::take(&mut lock(&self.hinted))
    }
}
