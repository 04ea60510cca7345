//! The apps that are connected to this proxy. Each worker owns its own, and is asked when someone
//! wants to know, so that no request pays for the list.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::config::DEFAULT_USER;
use crate::experience::Experience;
use crate::threads::lock;
use crate::top::{Report, Viewer};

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
    pub subscriber: bool,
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
    /// Only higher ids, to go on from an earlier answer.
    pub after: u64,
    /// Each with whether an app must pass it, or must not.
    pub filters: Vec<(Filter, bool)>,
    /// The Redis process on which the proxy's own connections are wanted too.
    pub node: Option<u64>,
    pub skips_pinned: bool,
    /// A replica has judged the asker's rights, and its word does not cover the master's apps.
    pub only_readers: bool,
    /// The app that asks. It is never closed here, because it must first get its reply.
    pub asker: Option<u64>,
    pub skips_asker: bool,
    pub limit: Option<usize>,
    /// Those that are found are closed.
    pub closes: bool,
}

/// One of the filters of `CLIENT KILL` and `CLIENT LIST`.
#[derive(Clone, Debug)]
pub(crate) enum Filter {
    Id(Vec<u64>),
    Address(String),
    Ip(String),
    Listen(String),
    Name(String),
    User(String),
    Library(String),
    LibraryVersion(String),
    Database(i64),
    Subscriber(bool),
    AgeMin(u64),
    IdleMin(u64),
    /// It asks for what no app is, such as a replica.
    Nobody,
}

impl Filter {
    fn is_passed_by(&self, app: &App) -> bool {
        match self {
            Self::Id(ids) => ids.contains(&app.id),
            Self::Address(address) => *address == app.address,
            Self::Ip(ip) => {
                (app.address.parse()).is_ok_and(|it: SocketAddr| it.ip().to_string() == *ip)
            }
            Self::Listen(address) => *address == app.listen,
            Self::Name(name) => *name == app.name,
            // To Redis, a client that has not logged in is the default user.
            Self::User(user) => *user == app.user || app.user.is_empty() && user == DEFAULT_USER,
            Self::Library(library) => *library == app.library,
            Self::LibraryVersion(version) => *version == app.library_version,
            Self::Database(database) => *database == app.database,
            Self::Subscriber(subscriber) => *subscriber == app.subscriber,
            Self::AgeMin(seconds) => app.age_seconds >= *seconds,
            Self::IdleMin(seconds) => app.idle_seconds >= *seconds,
            Self::Nobody => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct Found {
    pub apps: Vec<App>,
    /// Redis's ids for the connections that pass from app to app, and may still bear one's name.
    pub pooled: HashSet<u64>,
}

impl Extend<Self> for Found {
    fn extend<Shares: IntoIterator<Item = Self>>(&mut self, shares: Shares) {
        for share in shares {
            self.apps.extend(share.apps);
            self.pooled.extend(share.pooled);
        }
    }
}

impl Query {
    /// False if the id alone rules an app out, which spares describing it.
    pub fn may_mean(&self, id: u64) -> bool {
        let is_listed = self.filters.iter().all(|(filter, must_pass)| match filter {
            Filter::Id(ids) => ids.contains(&id) == *must_pass,
            _ => true,
        });
        id > self.after && is_listed && !(self.skips_asker && self.asker == Some(id))
    }

    pub fn means(&self, app: &App) -> bool {
        (self.filters.iter()).all(|(filter, must_pass)| filter.is_passed_by(app) == *must_pass)
            && !(self.skips_pinned && app.connection == ConnectionKind::Pinned)
    }
}

/// A question, and where a worker's share of the answer goes.
pub(crate) enum WorkerQuery {
    Apps(Arc<Query>, oneshot::Sender<Found>),
    /// For one master. The answer is `None` if too many are looking.
    Top(String, Viewer, oneshot::Sender<Option<Report>>),
}

pub(crate) struct Apps {
    workers: Mutex<Vec<mpsc::Sender<WorkerQuery>>>,
    next_id: AtomicU64,
    /// By master.
    experiences: Mutex<HashMap<String, Arc<Experience>>>,
}

impl Default for Apps {
    /// Ids begin anywhere, so that one from another proxy's list names no app here.
    fn default() -> Self {
        Self {
            workers: Mutex::default(),
            experiences: Mutex::default(),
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

    pub fn add_experience(&self, master: &str, experience: Arc<Experience>) {
        lock(&self.experiences).insert(master.to_owned(), experience);
    }

    /// `None` for a master whose apps have never been served here.
    pub fn experience(&self, master: &str) -> Option<Arc<Experience>> {
        lock(&self.experiences).get(master).cloned()
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Oldest first.
    pub async fn find(&self, query: Query) -> Found {
        let (query, mut found) = (Arc::new(query), Found::default());
        found.extend(
            self.ask(|it| WorkerQuery::Apps(Arc::clone(&query), it))
                .await,
        );
        found.apps.sort_unstable_by_key(|app| app.id);
        found.apps.truncate(query.limit.unwrap_or(usize::MAX));
        found
    }

    /// The master's requests since `viewer` last looked. `None` if too many are looking.
    pub async fn top(&self, master: &str, viewer: Viewer) -> Option<Report> {
        let mut report = Report::default();
        for share in self
            .ask(|it| WorkerQuery::Top(master.to_owned(), viewer, it))
            .await
        {
            report.merge(&share?);
        }
        Some(report)
    }

    /// A worker that has stopped has no share.
    async fn ask<Share>(
        &self,
        question: impl Fn(oneshot::Sender<Share>) -> WorkerQuery,
    ) -> Vec<Share> {
        let (workers, mut shares) = (lock(&self.workers).clone(), Vec::new());
        for worker in workers {
            let (responder, share) = oneshot::channel();
            worker.send(question(responder)).await.ok();
            shares.extend(share.await.ok());
        }
        shares
    }
}
