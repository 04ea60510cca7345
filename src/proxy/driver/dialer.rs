//! Opens connections to one node, and proves that each leads to the routed process before any
//! client uses it. This is what keeps traffic from a master that has restarted empty.
//!
//! The proof runs under the proxy's own login, which comes from its password or from its TLS
//! certificate. That login is dropped before the connection is handed over. If the node refuses
//! it, as after a change of password, the client's own login is tried for the proof.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::briefing::brief;
use super::capacity::SHORTAGE_PAUSE;
use super::dialogue::converse;
use super::handle::Handle;
use super::pace::{Pace, Queue};
use crate::config::{Address, Durability};
use crate::metrics::proxy::Limit;
use crate::net::{Exchange, Transport};
use crate::proxy::backend::{Backend, BackendId, Connect};
use crate::proxy::command::Noop;
use crate::proxy::identity::{Credentials, Identity, Locality};
use crate::proxy::opening::{
    ConnectError, LoggedIn, RECONNECT_PAUSE, is_process, log_in, select_and_log_in, verify,
};
use crate::proxy::session::{Failure, LinkId, Tier};
use crate::resp::codec;
use crate::resp::view::{self, quote};
use crate::route::{Hint, Node};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const NO_REMOTE_ADDRESS: &str = "ERR standfast cannot show Redis that this client is on another \
    host: the node is named by loopback, and the proxy's host has no other address of that family. \
    Name the node by an address of the family that the host uses";

pub(super) struct Dialer {
    handle: Rc<Handle>,
    backend: BackendId,
    node: Node,
    role: Tier,
    pace: Arc<Pace>,
    /// While the node fails, its connections take turns to retry, however many there are.
    retry_turn: Mutex<()>,
    logged_cause: RefCell<String>,
    is_denial_logged: Cell<bool>,
    reset_needs_login: Cell<bool>,
}

impl Dialer {
    pub fn new(handle: Rc<Handle>, id: BackendId, backend: &Backend) -> Self {
        Self {
            pace: handle.commons.paces.of(&backend.node().run_id),
            handle,
            backend: id,
            node: backend.node().clone(),
            role: backend.role(),
            retry_turn: Mutex::default(),
            logged_cause: RefCell::default(),
            is_denial_logged: Cell::new(false),
            reset_needs_login: Cell::new(false),
        }
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn backend(&self) -> BackendId {
        self.backend
    }

    pub fn role(&self) -> Tier {
        self.role
    }

    pub fn is_in_use(&self) -> bool {
        self.is(|backend| !backend.is_replaced())
    }

    /// The node stops counting as failing, unless some connection is still retrying.
    pub fn forget_failure(&self) {
        if self.retry_turn.try_lock().is_ok() {
            self.note_outcome(false);
        }
    }

    /// Opening a connection reads the server's commands if they are stale. It is tried once.
    pub async fn refresh_commands(self: Rc<Self>) {
        let _ = timeout(CONNECT_TIMEOUT, self.open(Locality::Local)).await;
    }

    /// A connection that acts as the order's identity, and the id by which the node knows it.
    pub async fn connect_link(&self, order: &Connect) -> Result<(Exchange, Option<u64>), Failure> {
        let (identity, noop) = (&order.identity, order.noop);
        let queue = self.queue_of(order.link);
        let _turn = self.pace.turn(queue).await;
        if queue != Queue::Shared {
            self.wait_for_room_for_own_link().await;
        }
        self.persist(async || {
            let has_own_login = self.handle.has_own_login();
            let mut exchange = self.open_for(identity, noop).await?;
            let id = match converse(&mut exchange, |it| log_in(identity, has_own_login, it)).await?
            {
                LoggedIn::Wholly(id) => id,
                LoggedIn::WithoutDatabase => {
                    exchange = self.open_for(identity, noop).await?;
                    converse(&mut exchange, |it| select_and_log_in(identity, it)).await?
                }
            };
            Ok((exchange, id))
        })
        .await
    }

    /// A connection that still has the proxy's own login.
    pub async fn connect(&self) -> Result<Exchange, Failure> {
        self.persist(async || match self.open(Locality::Local).await {
            Err(ConnectError::LoginRefused(own)) => Err(login_refused(&own, "")),
            outcome => outcome,
        })
        .await
    }

    /// If the proxy's own login is refused, the connection is not verified: a handshake touches no data.
    pub async fn connect_for_handshakes(&self, locality: Locality) -> Result<Exchange, Failure> {
        self.persist(async || match self.open(locality).await {
            Err(ConnectError::LoginRefused(_)) => self.dial(locality).await,
            outcome => outcome,
        })
        .await
    }

    /// One attempt at a connection with the proxy's own login, whatever the node's role is by now.
    pub async fn connect_in_any_role(&self) -> Option<Exchange> {
        let mut exchange = self.dial(Locality::Local).await.ok()?;
        let auth = self.handle.own_credentials().auth_command();
        let questions = [auth.as_slice(), &[codec::command(&["INFO", "server"])]].concat();
        let server = exchange.call(&questions).await.ok()?.pop()?;
        is_process(&server, &self.node.run_id).then_some(exchange)
    }

    /// Two commands that make a connection that of a newcomer, whoever had it before.
    pub fn reset_commands(&self) -> [Bytes; 2] {
        let reset = codec::command(&["RESET"]);
        let login = match self.handle.own_credentials().auth_command() {
            Some(login) => login,
            None if self.reset_needs_login.get() => codec::command(&["AUTH", "default", ""]),
            // Where the default user is off, that AUTH would fill ACL LOG with failed logins.
            None => reset.clone(),
        };
        [login, reset]
    }

    fn queue_of(&self, link: LinkId) -> Queue {
        self.handle.with(
            |multiplexer| match multiplexer.link(link).and_then(|link| link.owner()) {
                None => Queue::Shared,
                Some(owner) if multiplexer.awaits_prompt_answer(owner) => Queue::Request,
                Some(_) => Queue::Listener,
            },
        )
    }

    /// The node is not at fault, so this wait must not make it count as failing.
    async fn wait_for_room_for_own_link(&self) {
        let capacity = &self.handle.commons.capacity;
        if !capacity.has_room_for_own_link() {
            self.handle.shared.metrics.reached(Limit::Descriptors);
        }
        while !capacity.has_room_for_own_link() {
            sleep(SHORTAGE_PAUSE).await;
        }
    }

    async fn persist<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, ConnectError>,
    ) -> Result<T, Failure> {
        loop {
            let mut turn = None;
            if self.is(Backend::is_failing) {
                turn = Some(self.retry_turn.lock().await).filter(|_| self.is(Backend::is_failing));
            }
            if turn.is_some() {
                sleep(RECONNECT_PAUSE).await;
            }
            let outcome = timeout(CONNECT_TIMEOUT, attempt()).await;
            match outcome.unwrap_or_else(|elapsed| Err(ConnectError::Io(elapsed.into()))) {
                Ok(connection) => {
                    self.note_outcome(false);
                    self.logged_cause.take();
                    return Ok(connection);
                }
                Err(ConnectError::Final(Failure::Credentials)) => return Err(Failure::Credentials),
                Err(ConnectError::Final(Failure::Denied(error))) => {
                    self.report_denial(&error);
                    return Err(Failure::Denied(error));
                }
                Err(error) => {
                    self.report(&error);
                    if let ConnectError::Final(failure) = error {
                        return Err(failure);
                    }
                }
            }
        }
    }

    fn is(&self, question: impl FnOnce(&Backend) -> bool) -> bool {
        self.handle
            .with(|multiplexer| multiplexer.nodes().get(self.backend).is_some_and(question))
    }

    /// Returns whether the node has only now begun to fail.
    fn note_outcome(&self, has_failed: bool) -> bool {
        self.handle
            .with(|multiplexer| multiplexer.handle_connect_outcome(self.backend, has_failed))
    }

    fn report(&self, error: &ConnectError) {
        if self.note_outcome(true) {
            self.handle.hint(Hint::Trouble);
        }
        if matches!(error, ConnectError::Io(error) if error.kind() == io::ErrorKind::InvalidData) {
            self.handle.hint(Hint::TurnedAway);
        }
        let cause = match error {
            ConnectError::Final(Failure::Rejected(error)) => quote(error),
            other => other.to_string(),
        };
        if self.logged_cause.replace(cause.clone()) != cause && !self.is(Backend::is_replaced) {
            let (master, node) = (self.handle.name(), &self.node.address);
            tracing::warn!(master, %node, "cannot open a backend connection: {cause}");
        }
    }

    /// A denial concerns only clients from other hosts, so the node does not count as failing for the others.
    fn report_denial(&self, error: &[u8]) {
        if !self.is_denial_logged.replace(true) {
            let (master, node, cause) = (self.handle.name(), &self.node.address, quote(error));
            tracing::warn!(master, %node, "a client from another host is refused: {cause}");
        }
    }

    async fn dial(&self, locality: Locality) -> Result<Exchange, ConnectError> {
        dial(&self.handle, &self.node.address, locality).await
    }

    async fn open_for(
        &self,
        client: &Identity,
        noop: Option<Noop>,
    ) -> Result<Exchange, ConnectError> {
        let mut exchange = match self.open(client.locality).await {
            Err(ConnectError::LoginRefused(own)) => self.open_as(client, &own).await?,
            outcome => outcome?,
        };
        let Some(noop) = noop else {
            return Ok(exchange);
        };
        let reply = exchange.ask(noop.command()).await?;
        if reply.starts_with(b"-READONLY") {
            Err(ConnectError::Unfit(quote(&reply)))
        } else if view::is_error(&reply) {
            let error = format!(
                "ERR standfast cannot make this cover earlier writes: {}",
                quote(&reply)
            );
            Err(ConnectError::Final(Failure::Rejected(codec::error(&error))))
        } else {
            Ok(exchange)
        }
    }

    async fn open(&self, locality: Locality) -> Result<Exchange, ConnectError> {
        let mut exchange = self.dial(locality).await?;
        let own = self.handle.own_credentials();
        let greeting = self.greet(&mut exchange, &own, locality).await;
        if matches!(greeting, Err(ConnectError::LoginRefused(_))) {
            self.handle.hint(Hint::TurnedAway);
        }
        if greeting? {
            let master = (self.role == Tier::Master).then_some(self.node.run_id.as_str());
            let connect = async || self.connect_in_any_role().await;
            brief(&self.handle, &self.pace, master, &mut exchange, connect).await?;
        }
        Ok(exchange)
    }

    /// Verifies under a client's login, because the node has answered the proxy's with `own_refusal`.
    async fn open_as(
        &self,
        client: &Identity,
        own_refusal: &str,
    ) -> Result<Exchange, ConnectError> {
        if self.handle.config().durability == Durability::Replicated {
            return Err(login_refused(own_refusal, ", which confirms every write"));
        }
        let mut exchange = self.dial(client.locality).await?;
        let greeting = self.greet(&mut exchange, &client.credentials, client.locality);
        let refusal = match greeting.await {
            Err(ConnectError::LoginRefused(refusal)) => refusal,
            greeting => return greeting.map(|_| exchange),
        };
        Err(match refusal.starts_with("WRONGPASS") {
            true => ConnectError::Final(Failure::Credentials),
            false => login_refused(
                own_refusal,
                ", and this client may not verify the node with INFO",
            ),
        })
    }

    /// Returns whether the node is verified. If not, it is busy with a script.
    async fn greet(
        &self,
        exchange: &mut Exchange,
        login: &Credentials,
        locality: Locality,
    ) -> Result<bool, ConnectError> {
        let (run_id, role) = (&self.node.run_id, self.role);
        let verified = converse(exchange, |it| verify(run_id, role, login, locality, it));
        let Some(verified) = verified.await? else {
            return Ok(false);
        };
        (self.handle).with(|it| it.handle_node_verified(self.backend, &verified.replication));
        self.reset_needs_login.set(verified.reset_needs_login);
        if role == Tier::Master {
            self.handle.shared.note_master(run_id);
        }
        Ok(true)
    }
}

pub(super) async fn dial(
    handle: &Handle,
    address: &Address,
    locality: Locality,
) -> Result<Exchange, ConnectError> {
    let Some(descriptor) = handle.commons.capacity.descriptor() else {
        handle.shared.metrics.reached(Limit::Descriptors);
        return Err(io::Error::other("the limit on open files is reached").into());
    };
    let connector = handle.connector();
    let socket = match locality {
        Locality::Local => connector.dial(address).await?,
        Locality::Remote => (connector.dial_as_remote(address).await?)
            .ok_or_else(|| ConnectError::Final(Failure::Denied(codec::error(NO_REMOTE_ADDRESS))))?,
    };
    let socket = handle.event_loop.poller().register(socket.into_std()?)?;
    let exchange = connector.secure(address, Transport::Polled(socket)).await?;
    handle.shared.metrics.opened.inc();
    Ok(exchange.counted_by(descriptor))
}

/// `why_it_matters` continues the message's first clause.
fn login_refused(refusal: &str, why_it_matters: &str) -> ConnectError {
    ConnectError::Final(Failure::Rejected(codec::error(&format!(
        "ERR Redis refuses the proxy's own login ({refusal}){why_it_matters}: correct the password \
         in standfast's [[master]]"
    ))))
}
