//! Keeps Redis's answer to `CLIENT LIST` or `CLIENT KILL` until the proxy's own apps are added.

use bytes::Bytes;

use super::action::Action;
use super::request::Request;
use crate::apps::Found;
use crate::proxy::command::clients;

/// While it keeps an answer, that request is the next in the pipeline, and nothing is sent.
#[derive(Default)]
pub(super) struct Amendment(Option<Bytes>);

impl Amendment {
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.0.is_some()
    }

    /// Returns the search for the apps to add, unless the reply needs none.
    pub fn begin(&mut self, request: &Request, reply: &Bytes) -> Option<Action> {
        let query = clients::query(&request.bytes, reply)?;
        self.0 = Some(reply.clone());
        Some(Action::FindApps(Box::new(query)))
    }

    pub fn finish(&mut self, found: &Found) -> Option<Bytes> {
        self.0.take().map(|reply| clients::amend(reply, found))
    }
}
