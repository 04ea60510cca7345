//! A feed is a link on which many clients listen. It is subscribed to each topic that any of them
//! wants, and knows who is to get each message.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bytes::Bytes;

use super::ids::ClientId;
use crate::proxy::buffer::Outbox;
use crate::proxy::command::Topic;
use crate::proxy::session::{FeedQuestion, TopicChange};
use crate::resp::view;

#[derive(Default)]
struct Audience {
    listeners: BTreeSet<ClientId>,
    /// SUBSCRIBEs in flight. An UNSUBSCRIBE that followed them would undo what they confirm.
    awaited: usize,
    /// Redis has confirmed a SUBSCRIBE for this topic.
    is_subscribed: bool,
}

/// Commands in flight.
struct Pending {
    /// `None` for the feed's own UNSUBSCRIBE.
    asker: Option<(ClientId, u32)>,
    change: TopicChange,
    commands: usize,
    replies: usize,
    error: Option<Bytes>,
}

/// Redis's answer to a client's question. It must be given back to `conclude`.
pub(crate) struct FeedAnswer {
    pub client: ClientId,
    pub serial: u32,
    pub reply: Bytes,
    change: TopicChange,
}

/// A reply that no command awaits.
pub(crate) struct StrayReply;

#[derive(Default)]
pub(crate) struct Feed {
    audiences: HashMap<Topic, Audience>,
    /// Each client's topics. A client whose first SUBSCRIBE is still in flight has none.
    clients: BTreeMap<ClientId, BTreeSet<Topic>>,
    pending: VecDeque<Pending>,
    /// Topics whose UNSUBSCRIBE met a temporary error, and is sent again at the next sweep.
    unwanted: BTreeSet<Topic>,
    /// Its user may not unsubscribe, so only closing it ends its subscriptions.
    is_retired: bool,
}

impl Feed {
    pub fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.clients.keys().copied()
    }

    pub fn takes_newcomers(&self) -> bool {
        !self.is_retired
    }

    pub fn listeners(&self, topic: &Topic) -> impl Iterator<Item = ClientId> {
        let audience = self.audiences.get(topic).into_iter();
        audience.flat_map(|audience| audience.listeners.iter().copied())
    }

    /// Whether every command has had its reply.
    pub fn is_answered(&self) -> bool {
        self.pending.is_empty()
    }

    /// Takes in a client whose topics the link is already subscribed to.
    pub(super) fn resume(&mut self, client: ClientId, topics: Vec<Topic>) {
        self.clients.entry(client).or_default();
        for topic in topics {
            self.audiences
                .entry(topic.clone())
                .or_default()
                .is_subscribed = true;
            self.join(client, &topic);
        }
    }

    pub fn ask(&mut self, client: ClientId, question: FeedQuestion, outbox: &mut Outbox) {
        self.clients.entry(client).or_default();
        if let TopicChange::Join(topics) = &question.change {
            for topic in topics {
                self.audiences.entry(topic.clone()).or_default().awaited += 1;
            }
        }
        self.send(
            Some((client, question.serial)),
            &question.commands,
            question.change,
            outbox,
        );
    }

    /// Takes a frame that is not a message.
    pub fn handle_reply(&mut self, reply: Bytes) -> Result<Option<FeedAnswer>, StrayReply> {
        let oldest = self.pending.front_mut().ok_or(StrayReply)?;
        if view::is_error(&reply) {
            oldest.error.get_or_insert_with(|| reply.clone());
        } else if let TopicChange::Join(topics) = &oldest.change
            && let Some(audience) = topics
                .get(oldest.replies)
                .and_then(|it| self.audiences.get_mut(it))
        {
            audience.is_subscribed = true;
        }
        oldest.replies += 1;
        let Some(answered) = self.pending.pop_front_if(|it| it.replies == it.commands) else {
            return Ok(None);
        };
        let reply = answered.error.unwrap_or(reply);
        match (answered.asker, answered.change) {
            (Some((client, serial)), change) => {
                return Ok(Some(FeedAnswer {
                    client,
                    serial,
                    reply,
                    change,
                }));
            }
            (None, TopicChange::Leave(topics)) if view::is_temporary_error(&reply) => {
                self.unwanted.extend(topics)
            }
            (None, _) => self.is_retired |= view::is_error(&reply),
        }
        Ok(None)
    }

    /// `is_accepted` says that the client has been told that its change is made.
    pub fn conclude(&mut self, answer: FeedAnswer, is_accepted: bool, outbox: &mut Outbox) {
        match answer.change {
            TopicChange::Join(topics) => {
                for topic in topics {
                    if is_accepted {
                        self.join(answer.client, &topic);
                    }
                    self.shrink(topic, |audience| audience.awaited -= 1, outbox);
                }
            }
            TopicChange::Leave(topics) if is_accepted => {
                self.leave_topics(answer.client, topics, outbox)
            }
            TopicChange::Leave(_) => {}
        }
    }

    pub fn leave(&mut self, client: ClientId, outbox: &mut Outbox) {
        let topics = self.clients.remove(&client).unwrap_or_default();
        self.leave_topics(client, topics, outbox);
    }

    /// Call about once a second.
    pub fn sweep(&mut self, outbox: &mut Outbox) {
        for topic in std::mem::take(&mut self.unwanted) {
            match self.audiences.get_mut(&topic) {
                Some(audience) => audience.is_subscribed = true,
                None => self.unsubscribe(topic, outbox),
            }
        }
        self.pending.shrink_to_fit();
    }

    fn join(&mut self, client: ClientId, topic: &Topic) {
        if let (Some(own), Some(audience)) =
            (self.clients.get_mut(&client), self.audiences.get_mut(topic))
        {
            own.insert(topic.clone());
            audience.listeners.insert(client);
        }
    }

    fn leave_topics(
        &mut self,
        client: ClientId,
        topics: impl IntoIterator<Item = Topic>,
        outbox: &mut Outbox,
    ) {
        for topic in topics {
            if let Some(own) = self.clients.get_mut(&client) {
                own.remove(&topic);
            }
            self.shrink(
                topic,
                |audience| _ = audience.listeners.remove(&client),
                outbox,
            );
        }
    }

    fn shrink(&mut self, topic: Topic, change: impl FnOnce(&mut Audience), outbox: &mut Outbox) {
        let Entry::Occupied(mut entry) = self.audiences.entry(topic) else {
            return;
        };
        change(entry.get_mut());
        if entry.get().listeners.is_empty() && entry.get().awaited == 0 {
            let (topic, audience) = entry.remove_entry();
            if audience.is_subscribed {
                self.unsubscribe(topic, outbox);
            }
        }
    }

    fn unsubscribe(&mut self, topic: Topic, outbox: &mut Outbox) {
        let commands = [topic.unsubscribe_command()];
        self.send(None, &commands, TopicChange::Leave(vec![topic]), outbox);
    }

    fn send(
        &mut self,
        asker: Option<(ClientId, u32)>,
        commands: &[Bytes],
        change: TopicChange,
        outbox: &mut Outbox,
    ) {
        commands.iter().for_each(|command| outbox.push(command));
        self.pending.push_back(Pending {
            asker,
            change,
            commands: commands.len(),
            replies: 0,
            error: None,
        });
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;
    use crate::proxy::command::Channels;

    fn news() -> Topic {
        Topic::new(Channels::Plain, b"news")
    }

    fn subscribe(feed: &mut Feed, client: ClientId, outbox: &mut Outbox) {
        let (commands, change) = (
            vec![news().subscribe_command()],
            TopicChange::Join(vec![news()]),
        );
        feed.ask(
            client,
            FeedQuestion {
                feed: None,
                serial: 1,
                commands,
                change,
            },
            outbox,
        );
    }

    fn confirm(feed: &mut Feed, outbox: &mut Outbox) {
        let answer = feed.handle_reply("*0\r\n".into()).ok().flatten().unwrap();
        feed.conclude(answer, true, outbox);
    }

    fn has_unsubscribed(outbox: &Outbox) -> bool {
        outbox
            .contiguous()
            .unwrap()
            .ends_with(&news().unsubscribe_command())
    }

    #[test]
    fn a_topic_is_kept_for_a_client_whose_subscribe_is_in_flight() {
        let mut ids = SlotMap::with_key();
        let (first, second) = (ids.insert(()), ids.insert(()));
        let (mut feed, outbox) = (Feed::default(), &mut Outbox::default());
        subscribe(&mut feed, first, outbox);
        assert_eq!(
            feed.listeners(&news()).count(),
            0,
            "it has no confirmation yet"
        );
        confirm(&mut feed, outbox);
        subscribe(&mut feed, second, outbox);
        feed.leave(first, outbox);
        confirm(&mut feed, outbox);
        assert_eq!(Vec::from_iter(feed.listeners(&news())), [second]);
        assert!(!has_unsubscribed(outbox));
        feed.leave(second, outbox);
        assert!(has_unsubscribed(outbox));
    }

    #[test]
    fn a_client_that_leaves_before_its_confirmation_leaves_nothing_subscribed() {
        let (mut feed, outbox) = (Feed::default(), &mut Outbox::default());
        subscribe(&mut feed, ClientId::default(), outbox);
        feed.leave(ClientId::default(), outbox);
        confirm(&mut feed, outbox);
        assert!(feed.listeners(&news()).count() == 0 && has_unsubscribed(outbox));
    }
}
