//! Which shared feed a client has, and what it has asked there.

use bytes::Bytes;

use crate::proxy::identity::Identity;
use crate::proxy::session::action::{Action, FeedQuestion, TopicChange};
use crate::proxy::session::context::LinkId;

/// What a question to the feed is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    /// All that the client was subscribed to before it had this feed.
    Restoration,
    NextRequest,
    /// Nothing: its answer only shows that no earlier message is still to come.
    Drain,
}

#[derive(Default)]
pub(super) struct Attachment {
    /// With the login that the client had when it joined.
    feed: Option<(LinkId, Box<Identity>)>,
    asked: Option<Subject>,
    /// The serial of the newest question.
    serial: u32,
}

impl Attachment {
    #[inline]
    pub fn feed(&self) -> Option<LinkId> {
        self.feed.as_ref().map(|(feed, _)| *feed)
    }

    /// Whether the feed has all that the client is subscribed to.
    pub fn is_restored(&self) -> bool {
        self.feed.is_some() && self.asked != Some(Subject::Restoration)
    }

    #[inline]
    pub fn concerns_next_request(&self) -> bool {
        self.asked == Some(Subject::NextRequest)
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_some()
    }

    /// Whether the feed, if there is one, can serve a client with this identity.
    #[inline]
    pub fn fits(&self, identity: &Identity) -> bool {
        (self.feed.as_ref()).is_none_or(|(_, login)| login.hears_like(identity))
    }

    pub fn ask(&mut self, subject: Subject, commands: Vec<Bytes>, change: TopicChange) -> Action {
        (self.asked, self.serial) = (Some(subject), self.serial.wrapping_add(1));
        Action::AskFeed(Box::new(FeedQuestion {
            feed: self.feed(),
            serial: self.serial,
            commands,
            change,
        }))
    }

    pub fn attach(&mut self, feed: LinkId, identity: &Identity) {
        self.feed = Some((feed, Box::new(identity.clone())));
    }

    /// `None` if that question has been given up.
    pub fn note_answer(&mut self, feed: LinkId, serial: u32) -> Option<Subject> {
        let is_current = self.feed() == Some(feed) && self.serial == serial;
        self.asked.take_if(|_| is_current)
    }

    pub fn cancel_request(&mut self) {
        self.asked.take_if(|it| *it == Subject::NextRequest);
    }

    pub fn detach(&mut self) -> Option<LinkId> {
        self.asked = None;
        self.feed.take().map(|(feed, _)| feed)
    }
}
