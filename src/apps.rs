//! The apps that are connected to this proxy. Each worker owns its own, and is asked when someone
//! wants to know, so that no request pays for the list.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::threads::lock;

/// Above any id that Redis will give out, and still exact as a double.
const ID_MIN: u64 = 1 << 52;
/// This many apps always fit into a reply that the command line accepts.
pub(crate) const APPS_PER_REPLY: usize = 500;
/// Past this many, askers wait their turn.
const QUEUED_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct App {
    pub id: u64,
    pub master: String,
    pub address: String,
    /// The proxy's address that it has connected to.
    pub listen: String,
    pub name: String,
    pub library: String,
    pub library_version: String,
    /// Empty until Redis has let it in.
    pub user: String,
    pub database: i64,
    pub protocol: u8,
    pub connection: ConnectionKind,
    pub age_seconds: u64,
    pub idle_seconds: u64,
    pub requests: u64,
    /// As Redis names it, such as `client|list`. `None` also for one that the server does not list.
    pub last_command: Option<String>,
    pub waiting_for: Option<WaitingFor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ConnectionKind {
    Shared,
    Leased,
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WaitingFor {
    Master,
    Connection,
    Reply,
    BlockingCommand,
    Replicas,
    /// The app does not read its replies.
    SlowReader,
    /// The app has begun a transaction, or watches keys.
    Exec,
    Messages,
}

/// Which apps are meant. All of the conditions must hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Query {
    pub master: Option<String>,
    /// If not empty, one of these.
    pub ids: Vec<u64>,
    /// Only higher ids, to go on from an earlier answer.
    pub after: u64,
    pub address: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub skips_pinned: bool,
    /// The app that asks. It is never closed here, because it must first get its reply.
    pub asker: Option<u64>,
    pub skips_asker: bool,
    pub limit: Option<usize>,
    /// Those that are found are closed.
    pub closes: bool,
}

impl Query {
    /// False if the id alone rules an app out, which spares describing it.
    pub fn may_mean(&self, id: u64) -> bool {
        let is_listed = self.ids.is_empty() || self.ids.contains(&id);
        id > self.after && is_listed && !(self.skips_asker && self.asker == Some(id))
    }

    pub fn means(&self, app: &App) -> bool {
        let allows =
            |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|it| it == value);
        allows(&self.address, &app.address)
            && allows(&self.name, &app.name)
            && allows(&self.user, &app.user)
            && !(self.skips_pinned && app.connection == ConnectionKind::Pinned)
    }
}

/// A query, and where a worker's share of the answer goes.
pub(crate) type WorkerQuery = (Arc<Query>, oneshot::Sender<Vec<App>>);

pub(crate) struct Apps {
    workers: Mutex<Vec<mpsc::Sender<WorkerQuery>>>,
    next_id: AtomicU64,
}

impl Default for Apps {
    /// Ids begin anywhere, so that one from another proxy's list names no app here.
    fn default() -> Self {
        Self {
            workers: Mutex::default(),
            next_id: AtomicU64::new(ID_MIN + fastrand::u64(..ID_MIN / 2)),
        }
    }
}

impl Apps {
    /// Each worker calls this once, and answers what it then receives.
    pub fn enlist(&self) -> mpsc::Receiver<WorkerQuery> {
        let (worker, questions) = mpsc::channel(QUEUED_MAX);
        lock(&self.workers).push(worker);
        questions
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Oldest first.
    pub async fn find(&self, query: Query) -> Vec<App> {
        let workers = lock(&self.workers).clone();
        let (query, mut apps) = (Arc::new(query), Vec::new());
        for worker in workers {
            let (responder, answer) = oneshot::channel();
            // A worker that has stopped has no apps.
            worker.send((Arc::clone(&query), responder)).await.ok();
            apps.extend(answer.await.unwrap_or_default());
        }
        apps.sort_unstable_by_key(|app| app.id);
        apps.truncate(query.limit.unwrap_or(usize::MAX));
        apps
    }
}
