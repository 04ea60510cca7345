//! Copies what arrives on a feed to the clients that listen there.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::client::Clients;
use super::delivery::{Broken, ReplyReader};
use super::resources::Resources;
use crate::proxy::backend::ClientId;
use crate::proxy::command::{Topic, heading, is_caught_mark};
use crate::proxy::session::{Failure, LinkId};

pub(super) struct Fanout<'a> {
    pub feed: LinkId,
    pub clients: &'a mut Clients,
    pub resources: &'a mut Resources,
    pub woken: &'a mut VecDeque<ClientId>,
}

impl Fanout<'_> {
    /// A frame that has not fully arrived stays in `input`.
    pub fn handle_input(
        &mut self,
        reader: &mut ReplyReader,
        input: &mut BytesMut,
    ) -> Result<(), Broken> {
        let (frames, ends) = reader.take_whole_frames(input)?;
        // Messages of one topic that follow each other go out as one piece, which is not copied
        // for each listener if it is large.
        let (mut start, mut run_start, mut run) = (0, 0, None);
        for end in ends {
            let frame = frames.slice(start..end);
            let topic = Topic::of_message(&frame);
            let (is_message, topic) = (topic.is_some(), topic.filter(|_| !is_caught_mark(&frame)));
            if topic != run {
                self.broadcast(run.take(), frames.slice(run_start..start));
                (run_start, run) = (start, topic);
            }
            // Any other push is for someone who has redirected their tracking here.
            if !is_message && (frame[0] != b'>' || heading(&frame).ends_with(b"subscribe")) {
                self.answer(frame)?;
            }
            start = end;
        }
        self.broadcast(run, frames.slice(run_start..));
        Ok(())
    }

    /// The feed's link is closed.
    #[cold]
    pub fn handle_loss(&mut self, failure: &Failure) {
        let Resources {
            environment,
            nodes,
            feeds,
            ..
        } = &mut self.resources;
        for id in feeds
            .remove(self.feed)
            .iter()
            .flat_map(|feed| feed.clients())
        {
            if let Some(client) = self.clients.get_mut(id) {
                let (session, mut cx) = client.enter(environment, nodes);
                session.handle_feed_lost(self.feed, failure, &mut cx);
                self.woken.push_back(id);
            }
        }
    }

    fn broadcast(&mut self, topic: Option<Topic>, messages: Bytes) {
        let Resources {
            environment,
            nodes,
            feeds,
            ..
        } = &*self.resources;
        let (Some(topic), Some(feed)) = (topic, feeds.get(self.feed)) else {
            return;
        };
        for id in feed.listeners(&topic) {
            let Some(client) = self.clients.get_mut(id) else {
                continue;
            };
            let (session, mut cx) = client.enter(environment, nodes);
            // With output waiting, it has been woken already, or will be by its socket.
            let is_due = cx.output.len() == 0;
            session.handle_messages(self.feed, &messages, &mut cx);
            if is_due || session.is_closing() {
                self.woken.push_back(id);
            }
        }
    }

    fn answer(&mut self, reply: Bytes) -> Result<(), Broken> {
        let Resources {
            environment,
            nodes,
            feeds,
            links,
            ..
        } = &mut self.resources;
        let outcome = feeds.with(self.feed, links, |feed, outbox| {
            let Some(answer) = feed.handle_reply(reply).map_err(|_| Broken)? else {
                return Ok(());
            };
            let is_accepted = self.clients.get_mut(answer.client).is_some_and(|client| {
                let (session, mut cx) = client.enter(environment, nodes);
                session.handle_feed_answer((self.feed, answer.serial), &answer.reply, &mut cx)
            });
            self.woken.push_back(answer.client);
            feed.conclude(answer, is_accepted, outbox);
            Ok(())
        });
        outcome.ok_or(Broken)?
    }
}
