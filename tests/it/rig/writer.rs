//! A client that writes without a break over one connection, and an audit of what survived.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Client, Reply, eventually};

/// Appends 0, 1, 2… to a list of its own, one at a time, and never sends a number twice.
pub struct Writer {
    progress: Arc<Progress>,
    thread: JoinHandle<WriteLog>,
}

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    acknowledged: AtomicUsize,
}

#[derive(Debug, Default)]
pub struct WriteLog {
    key: String,
    pub acknowledged: Vec<usize>,
    /// The text of each error reply.
    pub errors: Vec<String>,
    pub disconnected: bool,
    pub longest_wait: Duration,
}

impl Writer {
    /// Returns once the first writes are acknowledged.
    #[track_caller]
    pub fn start(client: Client) -> Self {
        let progress = Arc::<Progress>::default();
        let shared = Arc::clone(&progress);
        let thread = thread::spawn(move || write(client, &shared));
        let writer = Self { progress, thread };
        writer.wait_for_progress();
        writer
    }

    /// Waits until a few more writes are acknowledged.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let acknowledged = || self.progress.acknowledged.load(SeqCst);
        let goal = acknowledged() + 5;
        eventually("more writes are acknowledged", || {
            assert!(!self.thread.is_finished(), "the writer was disconnected");
            acknowledged() >= goal
        });
    }

    pub fn stop(self) -> WriteLog {
        self.progress.stop.store(true, SeqCst);
        self.thread.join().unwrap()
    }
}

fn write(mut client: Client, progress: &Progress) -> WriteLog {
    let mut tally = WriteLog {
        key: format!("writer:{}", fastrand::u64(..)),
        ..WriteLog::default()
    };
    for number in (0..).take_while(|_| !progress.stop.load(SeqCst)) {
        let sent_at = Instant::now();
        let reply = client.try_call(&format!("RPUSH {} {number}", tally.key));
        tally.longest_wait = tally.longest_wait.max(sent_at.elapsed());
        match reply {
            Ok(Reply::Integer(_)) => tally.acknowledged.push(number),
            Ok(Reply::Error(error)) => tally.errors.push(error),
            Ok(other) => panic!("RPUSH was answered {other:?}"),
            Err(_) => {
                tally.disconnected = true;
                break;
            }
        }
        progress
            .acknowledged
            .store(tally.acknowledged.len(), SeqCst);
        // Leaves the processor to the tests that run alongside.
        thread::sleep(Duration::from_millis(1));
    }
    tally
}

impl WriteLog {
    /// How many acknowledged writes `client` does not find.
    pub fn lost(&self, client: &mut Client) -> usize {
        let stored = self.stored(client);
        let missing = |number: &&usize| !stored.contains_key(number);
        self.acknowledged.iter().filter(missing).count()
    }

    /// How many writes `client` finds more than once.
    pub fn doubled(&self, client: &mut Client) -> usize {
        let stored = self.stored(client);
        stored.values().filter(|&&copies| copies > 1).count()
    }

    fn stored(&self, client: &mut Client) -> BTreeMap<usize, usize> {
        let mut copies = BTreeMap::new();
        for number in client.call(&format!("LRANGE {} 0 -1", self.key)).texts() {
            *copies.entry(number.parse().unwrap()).or_default() += 1;
        }
        copies
    }
}
