//! The task behind one app connection: moves bytes between its socket and its session.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::backend::Role;
use super::session::Session;
use super::upstream::Upstream;
use crate::net::Incoming;

/// Bounds the last words to a client that does not read them.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// Links deliver replies straight into the session, and then wake the task to write them.
pub(super) struct Client {
    task: Waker,
    session: RefCell<Session>,
}

impl Client {
    #[inline]
    pub fn session(&self) -> RefMut<'_, Session> {
        self.session.borrow_mut()
    }

    #[inline]
    pub fn wake(&self) {
        self.task.wake_by_ref();
    }

    pub fn waker(&self) -> &Waker {
        &self.task
    }

    pub fn sweep(&self) {
        if self.session().sweep() {
            self.wake();
        }
    }
}

pub(super) async fn serve(
    incoming: Incoming,
    port: Role,
    upstream: Rc<Upstream>,
    _seat: OwnedSemaphorePermit,
) {
    let Ok(mut stream) = incoming.establish().await else {
        return;
    };
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let client = Rc::new_cyclic(|client| Client {
        session: Session::new(client.clone(), upstream, port).into(),
        task,
    });
    poll_fn(|cx| client.session().poll(&mut stream, cx)).await;
    drop(client);
    let _ = timeout(GOODBYE_TIMEOUT, stream.shutdown()).await;
}

/// Answers as Redis does at its own limit.
pub(super) async fn turn_away(incoming: Incoming) {
    let refusal = async {
        let mut stream = incoming.establish().await?;
        stream
            .write_all(b"-ERR max number of clients reached\r\n")
            .await?;
        stream.shutdown().await
    };
    let _ = timeout(GOODBYE_TIMEOUT, refusal).await;
}
