//! The tasks that ask clients' handshakes, at most one for each client.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use slotmap::SparseSecondaryMap;
use tokio::task::{AbortHandle, spawn_local};

use super::handle::Handle;
use super::handshaker::Handshaker;
use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::multiplexer::{SocketOf, Wake};
use crate::proxy::session::HandshakeRequest;

pub(super) struct HandshakeTasks {
    handle: Rc<Handle>,
    /// A task that has ended stays until it is replaced or cancelled.
    tasks: RefCell<SparseSecondaryMap<ClientId, AbortHandle>>,
}

impl HandshakeTasks {
    pub fn new(handle: Rc<Handle>) -> Self {
        let tasks = RefCell::default();
        Self { handle, tasks }
    }

    pub fn start(
        &self,
        client: ClientId,
        node: BackendId,
        handshaker: Rc<Handshaker>,
        request: Box<HandshakeRequest>,
    ) {
        self.cancel(client);
        let handle = Rc::clone(&self.handle);
        let task = spawn_local(async move {
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            handle.set_waker(Wake::Client(client), Some(waker));
            let mut asking = pin!(handshaker.answer(client, &request));
            // No client's command is sent to a held node.
            let may_ask =
                || request.is_intervention || handle.with(|it| it.nodes().is_serving(node));
            let answer = poll_fn(|cx| match may_ask() {
                true => asking.as_mut().poll(cx),
                false => Poll::Pending,
            });
            let answer = answer.await;
            handle.set_waker(Wake::Client(client), None);
            handle.with(|multiplexer| multiplexer.handle_handshake(client, answer));
            handle.schedule(SocketOf::Client(client));
        });
        self.tasks.borrow_mut().insert(client, task.abort_handle());
    }

    pub fn cancel(&self, client: ClientId) {
        if let Some(task) = self.tasks.borrow_mut().remove(client) {
            task.abort();
            self.handle.set_waker(Wake::Client(client), None);
        }
    }

    pub fn cancel_all(&self) {
        self.tasks.take().values().for_each(AbortHandle::abort);
    }
}
