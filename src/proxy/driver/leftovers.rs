//! Closes the node's end of links that broke without the node being told.
//!
//! A pop that is blocked on such a connection would take the next item, and send it nowhere.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::dialer::{CONNECT_TIMEOUT, Dialer};
use crate::resp::codec;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Leftovers {
    dialer: Rc<Dialer>,
    /// The ids by which the node knows the broken connections.
    ids: RefCell<Vec<u64>>,
    /// One connection closes all that have gathered.
    turn: Mutex<()>,
}

impl Leftovers {
    pub fn new(dialer: Rc<Dialer>) -> Self {
        Self {
            dialer,
            ids: RefCell::default(),
            turn: Mutex::default(),
        }
    }

    /// Tries until the node has answered, or is replaced.
    pub async fn close(&self, id: u64) {
        self.ids.borrow_mut().push(id);
        let Ok(_turn) = self.turn.try_lock() else {
            return;
        };
        while !self.ids.borrow().is_empty() && self.dialer.is_in_use() {
            if timeout(CONNECT_TIMEOUT, self.attempt()).await != Ok(Some(())) {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// A refusal is final: the proxy's login may lack the right.
    async fn attempt(&self) -> Option<()> {
        let mut exchange = self.dialer.connect_in_any_role().await?;
        let kill = |id: &u64| codec::command(&["CLIENT", "KILL", "ID", &id.to_string()]);
        let kills = Vec::from_iter(self.ids.borrow().iter().map(kill));
        exchange.call(&kills).await.ok()?;
        self.ids.borrow_mut().drain(..kills.len());
        Some(())
    }
}
