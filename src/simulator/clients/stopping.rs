//! Stops a worker as SIGTERM does, and starts another in its place. No item may be lost by that,
//! and no idle app may hold it up.

use super::Event;
use crate::config::InDoubt;
use crate::engine::Time;
use crate::proxy::simulated::{Multiplexer, SHUTDOWN_GRACE};
use crate::simulator::{World, ms};

const POLL: Time = ms(20);
const SHUTDOWN_TIMEOUT: Time = ms(2000);

pub(super) struct Stop {
    began: Time,
}

impl World {
    pub(super) fn begin_stop(&mut self, proxy: usize) {
        let worker = self.traffic.workers[proxy].as_mut();
        let Some(worker) = worker.filter(|worker| worker.stop.is_none()) else {
            return;
        };
        worker.stop = Some(Stop { began: self.now });
        worker.with(Multiplexer::begin_shutdown);
        self.trace(format_args!("the worker of proxy {proxy} is stopping"));
        self.plan(POLL, Event::Stopping { proxy });
    }

    pub(super) fn continue_stop(&mut self, proxy: usize) {
        let Some(worker) = &self.traffic.workers[proxy] else {
            return;
        };
        let Some(Stop { began }) = worker.stop else {
            return;
        };
        for &index in worker.seats.iter().flatten() {
            let app = &self.traffic.apps[index];
            let is_idle = app.is_connected() && app.unanswered() == 0;
            assert!(
                !is_idle || self.now <= began + SHUTDOWN_GRACE,
                "app {index} is idle, and holds up a shutdown"
            );
        }
        if worker.multiplexer.has_clients() && self.now < began + SHUTDOWN_TIMEOUT {
            return self.plan(POLL, Event::Stopping { proxy });
        }
        self.kill_worker(proxy);
        self.start_worker(proxy);
        self.follow_route(proxy);
    }

    /// The proxy is about to close a link, or its sending side.
    pub(super) fn note_closing_of(&mut self, index: usize) {
        let wire = &mut self.traffic.wires[index];
        let worker = self.traffic.workers[wire.proxy].as_ref().expect("it runs");
        let mut apps = worker.seats.iter().flatten();
        // Every link to a master is closed when it turns out to have another history.
        let first_stream = wire.backend.and_then(|it| worker.first_streams.get(&it));
        let is_dismissed = worker.stop.is_some()
            && first_stream == Some(&self.nodes[wire.node].current.id)
            && wire.is_intact()
            && (wire.backend).is_some_and(|it| worker.multiplexer.nodes().is_serving(it))
            // Either of these closes a blocked app, as it would be on Redis.
            && worker.config.in_doubt != InDoubt::Close
            && apps.all(|&app| !self.traffic.apps[app].socket.has_ended);
        if is_dismissed {
            wire.is_dismissed = true;
            assert!(
                !(std::mem::take(&mut wire.client.has_popped) && wire.has_replies_under_way()),
                "wire {index} is closed with an item on its way"
            );
        }
    }

    /// The node learns that the proxy has closed the wire. Redis may serve a pop until then.
    pub(super) fn check_no_pop_is_dropped(&self, index: usize) {
        let wire = &self.traffic.wires[index];
        assert!(
            !(wire.is_dismissed && (wire.client.is_popping() || wire.client.has_popped)),
            "wire {index} is closed with a pop that was not cancelled"
        );
    }
}
