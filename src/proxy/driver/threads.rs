//! Starts the data plane's threads.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::runtime::{self, Builder};
use tokio::sync::{mpsc, oneshot, watch};

use super::event_loop::EventLoop;
use super::handle::Commons;
use super::worker::{Errand, Worker, WorkerOrder};

/// Runs the timers of all workers' tasks, and waits for the connections that they are opening.
/// It ends when this is dropped.
pub(crate) struct TimerThread {
    runtime: runtime::Handle,
    _running: oneshot::Sender<()>,
}

impl TimerThread {
    pub fn spawn() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (running, dropped) = oneshot::channel();
        let timers = Self {
            runtime: runtime.handle().clone(),
            _running: running,
        };
        let thread = thread::Builder::new().name("timers".to_owned());
        thread.spawn(move || runtime.block_on(dropped))?;
        Ok(timers)
    }
}

pub(crate) fn spawn_worker(
    index: usize,
    commons: Arc<Commons>,
    timers: Arc<TimerThread>,
    orders: watch::Receiver<WorkerOrder>,
    errands: mpsc::Receiver<Errand>,
) -> io::Result<JoinHandle<()>> {
    let (report, started) = std::sync::mpsc::sync_channel(1);
    let thread = thread::Builder::new().name(format!("worker-{index}"));
    let thread = thread.spawn(move || match EventLoop::new().map(Rc::new) {
        Ok(event_loop) => {
            drop(report);
            let _context = timers.runtime.enter();
            let worker = Worker::new(commons, Rc::clone(&event_loop));
            (event_loop.run(worker.run(orders, errands))).expect("a poller that is open can wait");
        }
        Err(error) => drop(report.send(error)),
    })?;
    started.recv().map_or(Ok(thread), Err)
}
