//! Runs the operator's notification and reconfiguration scripts, with Sentinel's arguments and
//! its rules for retries. No shell is involved, and nothing here can delay the engine.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::control::Control;
use crate::config::Config;
use crate::engine::Request;
use crate::status::{Event, StatusBoard};
use crate::threads::lock;

const QUEUED_MAX: usize = 256;
const RUNNING_MAX: usize = 16;
const ATTEMPTS_MAX: u32 = 10;
const FINISH_POLL: Duration = Duration::from_millis(50);
/// A script that exits with this code, or dies by a signal, is run again.
const EXIT_RETRY: i32 = 1;
/// Stands for the exit code of a script that could not be started.
const EXIT_NOT_STARTED: i32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Timers {
    pub runtime_max: Duration,
    /// Before the second attempt. It doubles for each one after.
    pub retry_delay: Duration,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            runtime_max: Duration::from_secs(60),
            retry_delay: Duration::from_secs(30),
        }
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub attempts: u32,
    pub state: JobState,
}

#[derive(Clone, Copy)]
pub(super) enum JobState {
    Scheduled { at: Instant },
    Running { pid: u32, since: Instant },
}

impl Job {
    fn new(program: PathBuf, arguments: &[&str]) -> Self {
        Self {
            program,
            arguments: arguments.iter().map(|word| (*word).to_owned()).collect(),
            attempts: 0,
            state: JobState::Scheduled { at: Instant::now() },
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running { .. })
    }
}

#[derive(Default)]
struct Jobs {
    /// Oldest first, each with its task, which ends at once if the job is pushed out.
    jobs: BTreeMap<u64, (Job, AbortHandle)>,
    last_id: u64,
    timers: Timers,
}

impl Jobs {
    fn remove(&mut self, id: u64) {
        if let Some((_, task)) = self.jobs.remove(&id) {
            task.abort();
        }
    }

    /// The latest event matters most, so the oldest job that is not running gives way.
    fn make_room(&mut self) {
        let waiting = self.jobs.iter().find(|(_, (job, _))| !job.is_running());
        if let Some((&id, (job, _))) = waiting.filter(|_| self.jobs.len() >= QUEUED_MAX) {
            tracing::warn!(script = ?job.program, "too many scripts are waiting: dropping one");
            self.remove(id);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct ScriptQueue(Arc<Mutex<Jobs>>);

impl ScriptQueue {
    /// Follows the events from this call on. Dropping the future kills the scripts that still run.
    pub fn run(
        self,
        board: &StatusBoard,
        control: Control,
        config: watch::Receiver<Arc<Config>>,
    ) -> impl Future<Output = ()> + use<> {
        let mut events = board.subscribe();
        let runner = Runner {
            scripts: self,
            control,
            slots: Arc::new(Semaphore::new(RUNNING_MAX)),
        };
        async move {
            let mut triggers = Triggers::default();
            let mut tasks = JoinSet::new();
            loop {
                let jobs = match events.recv().await {
                    Ok(event) => triggers.jobs_for(&event, &config.borrow()),
                    Err(RecvError::Lagged(_)) => continue,
                    Err(RecvError::Closed) => return drop(tasks.join_all().await),
                };
                while tasks.try_join_next().is_some() {}
                for job in jobs {
                    runner.start(job, &mut tasks);
                }
            }
        }
    }

    /// Returns when no job is left. It waits at least once, for the job of an event that has just come.
    pub async fn finish(&self) {
        sleep(FINISH_POLL).await;
        while !lock(&self.0).jobs.is_empty() {
            sleep(FINISH_POLL).await;
        }
    }

    /// The jobs that are running or waiting, oldest first.
    pub fn pending(&self) -> Vec<Job> {
        let queue = lock(&self.0);
        queue.jobs.values().map(|(job, _)| job.clone()).collect()
    }

    pub fn timers(&self) -> Timers {
        lock(&self.0).timers
    }

    pub fn set_timers(&self, timers: Timers) {
        lock(&self.0).timers = timers;
    }
}

/// Decides which scripts an event calls for.
#[derive(Default)]
struct Triggers {
    /// For each master, the replica that this voter has promoted and not yet switched to.
    promoted: HashMap<String, [String; 2]>,
}

impl Triggers {
    fn jobs_for(&mut self, event: &Event, config: &Config) -> Vec<Job> {
        let Some(master) = event.master.as_ref().and_then(|name| config.master(name)) else {
            return Vec::new();
        };
        let notification = master.notification_script.clone().filter(|_| event.warning);
        let notification = notification.map(|path| Job::new(path, &[&event.name, &event.payload]));
        let reconfiguration = self.switch(event).zip(master.reconfig_script.clone());
        let reconfiguration = reconfiguration.map(|(words, path)| Job::new(path, &words));
        notification.into_iter().chain(reconfiguration).collect()
    }

    /// The reconfiguration script's arguments, if the event is a change of master.
    fn switch<'a>(&mut self, event: &'a Event) -> Option<[&'a str; 7]> {
        let words: Vec<&str> = event.payload.split(' ').collect();
        match (event.name.as_str(), &words[..]) {
            ("+promoted-slave", &[_, _, host, port, "@", name, ..]) => {
                let address = [host, port].map(str::to_owned);
                self.promoted.insert(name.to_owned(), address);
                None
            }
            ("+switch-master", &[name, old_host, old_port, host, port]) => {
                let led = self
                    .promoted
                    .remove(name)
                    .is_some_and(|it| it == [host, port]);
                let role = if led { "leader" } else { "observer" };
                Some([name, role, "start", old_host, old_port, host, port])
            }
            _ => None,
        }
    }
}

#[derive(Clone)]
struct Runner {
    scripts: ScriptQueue,
    control: Control,
    slots: Arc<Semaphore>,
}

impl Runner {
    fn start(&self, job: Job, tasks: &mut JoinSet<()>) {
        let mut queue = lock(&self.scripts.0);
        queue.make_room();
        queue.last_id += 1;
        let id = queue.last_id;
        let task = tasks.spawn(self.clone().see_through(id, job.clone()));
        queue.jobs.insert(id, (job, task));
    }

    async fn see_through(self, id: u64, mut job: Job) {
        let (signal, code) = loop {
            let (signal, code) = self.attempt(id, &mut job).await;
            if (signal == 0 && code != EXIT_RETRY) || job.attempts == ATTEMPTS_MAX {
                break (signal, code);
            }
            let delay = self.scripts.timers().retry_delay * (1 << (job.attempts - 1));
            let at = Instant::now() + delay;
            self.record(id, &mut job, JobState::Scheduled { at });
            sleep_until(at).await;
        };
        if (signal, code) != (0, 0) {
            self.announce("-script-error", &job, format!("{signal} {code}"))
                .await;
        }
        lock(&self.scripts.0).remove(id);
    }

    /// Returns the signal that ended the script and its exit code, each 0 if there is none.
    async fn attempt(&self, id: u64, job: &mut Job) -> (i32, i32) {
        let _slot = self.slots.acquire().await;
        job.attempts += 1;
        match self.execute(id, job).await {
            Ok(status) => (status.signal().unwrap_or(0), status.code().unwrap_or(0)),
            Err(error) => {
                tracing::warn!(script = ?job.program, %error, "cannot run a script");
                (0, EXIT_NOT_STARTED)
            }
        }
    }

    async fn execute(&self, id: u64, job: &mut Job) -> io::Result<ExitStatus> {
        let mut child = Command::new(std::path::absolute(&job.program)?)
            .args(&job.arguments)
            .stdin(Stdio::null())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (pid, since) = (child.id().unwrap_or_default(), Instant::now());
        self.record(id, job, JobState::Running { pid, since });
        if let Ok(status) = timeout(self.scripts.timers().runtime_max, child.wait()).await {
            return status;
        }
        // The whole group, since a shell script's time is spent in its children.
        if let Some(group) = Pid::from_raw(pid as i32) {
            kill_process_group(group, Signal::KILL)?;
        }
        self.announce("-script-timeout", job, pid.to_string()).await;
        child.wait().await
    }

    fn record(&self, id: u64, job: &mut Job, state: JobState) {
        job.state = state;
        if let Some((listed, _)) = lock(&self.scripts.0).jobs.get_mut(&id) {
            listed.clone_from(job);
        }
    }

    async fn announce(&self, name: &'static str, job: &Job, details: String) {
        let payload = format!("{} {details}", job.program.display());
        // It is refused only during shutdown.
        self.control
            .ask(Request::Announce { name, payload })
            .await
            .ok();
    }
}
