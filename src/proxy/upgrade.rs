//! The data plane's side of an upgrade: has all workers stand still, ship or take in their clients,
//! and go on, in step. Every call blocks.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;

use super::driver::{
    Arriving, ArrivingOrder, Errand, Headcount, Leaving, LeavingOrder, Service, Shipment,
};
use super::shared::SharedState;
use crate::net::Channel;
use crate::threads::lock;

/// Past this many parcels, reading waits for the worker.
const QUEUED_MAX: usize = 16;

type Ends<Order, Report> = Vec<(SyncSender<Order>, Receiver<io::Result<Report>>)>;

/// Workers that stand still with nothing under way. Dropping it lets them go on.
pub(crate) struct Standstill(Ends<LeavingOrder, Headcount>);

impl Standstill {
    /// The error says what did not finish in time.
    pub(super) fn begin(workers: &[mpsc::Sender<Errand>]) -> io::Result<Self> {
        let order = |worker: &mpsc::Sender<Errand>| {
            let ((sender, orders), (reports, receiver)) = (sync_channel(1), sync_channel(1));
            worker
                .blocking_send(Errand::Leave(Leaving { orders, reports }))
                .map_err(has_ended)?;
            Ok((sender, receiver))
        };
        let ends: Ends<_, _> = workers.iter().map(order).collect::<io::Result<_>>()?;
        for (_, reports) in &ends {
            reports.recv().map_err(has_ended)??;
        }
        Ok(Self(ends))
    }

    pub fn ship(&self, channel: &Arc<Mutex<Channel>>) -> io::Result<Headcount> {
        let mut total = Headcount::default();
        for (orders, reports) in &self.0 {
            orders
                .send(LeavingOrder::Ship(Arc::clone(channel)))
                .map_err(has_ended)?;
            let headcount = reports.recv().map_err(has_ended)??;
            total.clients += headcount.clients;
            total.tls_clients += headcount.tls_clients;
        }
        lock(channel).send(&None::<Shipment>, &[])?;
        Ok(total)
    }

    /// The workers close their copies of the sockets, relay what uses TLS, and end. A TLS client gets
    /// `grace` to finish.
    pub fn let_go(self, grace: Duration) {
        for (orders, _) in self.0 {
            orders.send(LeavingOrder::LetGo { grace }).ok();
        }
    }
}

/// Workers that take in another process's clients, and touch no socket until they are told to serve.
pub(crate) struct Standby(Ends<ArrivingOrder, ()>);

impl Standby {
    pub(super) fn begin(
        workers: &[mpsc::Sender<Errand>],
        services: &[(Service, Arc<SharedState>)],
    ) -> io::Result<Self> {
        let order = |worker: &mpsc::Sender<Errand>| {
            let ((sender, orders), (report, receiver)) =
                (sync_channel(QUEUED_MAX), sync_channel(1));
            let errand = Errand::Arrive(services.to_vec(), Arriving { orders, report });
            worker.try_send(errand).map_err(has_ended)?;
            Ok((sender, receiver))
        };
        workers
            .iter()
            .map(order)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub fn take_in(&self, channel: &mut Channel) -> io::Result<()> {
        for (orders, _) in self.0.iter().cycle() {
            let (Some(shipment), descriptors) = channel.receive()? else {
                break;
            };
            orders
                .send(ArrivingOrder::TakeIn(shipment, descriptors))
                .map_err(has_ended)?;
        }
        self.0.iter().try_for_each(|(orders, report)| {
            orders.send(ArrivingOrder::Report).map_err(has_ended)?;
            report.recv().map_err(has_ended)?
        })
    }

    pub fn serve(self) {
        for (orders, _) in self.0 {
            orders.send(ArrivingOrder::Serve).ok();
        }
    }
}

fn has_ended(_: impl Sized) -> io::Error {
    io::Error::other("a worker has ended")
}
