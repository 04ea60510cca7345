//! The subscription to a node's `__sentinel__:hello`, on which voters find each other.

use std::time::Duration;

use super::connection::CommandLink;
use crate::engine::command::{Command, Input, Loss, Reply};
use crate::engine::context::{Context, LinkId};
use crate::engine::hello::Hello;
use crate::engine::link::{HelloTimer, Link, Upkeep};
use crate::engine::time::Time;

const NOTICE_REPEAT: Duration = Duration::from_millis(2);

/// The latest notice of a switchover.
#[derive(Clone, Copy)]
struct Notice {
    given_at: Time,
    /// How many workers were not ready, once the node has answered.
    unready: Option<u64>,
}

#[derive(Default)]
pub(in crate::engine) struct HelloChannel {
    pub(super) link: Link,
    pub(super) timer: HelloTimer,
    /// The node's ACL has no `UNSUBSCRIBE`, so hellos go on the command link.
    stays_subscribed: bool,
    /// The node had no memory for the subscription, which is to be tried again.
    needs_subscription: bool,
    notice: Option<Notice>,
}

impl HelloChannel {
    pub fn is(&self, link: LinkId) -> bool {
        self.link.is(link)
    }

    /// Returns a hello that was heard.
    pub fn handle_input(&mut self, context: &mut Context, input: Input) -> Option<Hello> {
        match input {
            Input::Opened { local, .. } => {
                self.link.handle_opened(context.now, local);
                self.link.send(context, Command::SubscribeToHellos);
                self.timer.expire();
            }
            Input::Closed(loss) => self.link.handle_closed(&loss),
            Input::Reply(reply) => self.handle_reply(context, reply),
            Input::Hello(hello) => return Some(hello),
            Input::Accepted | Input::Switch => {}
        }
        None
    }

    fn handle_reply(&mut self, context: &mut Context, reply: Reply) {
        // `OOM`, `BUSY`, `LOADING` and the like pass by themselves.
        let is_denied = matches!(reply.error_code(), Some("NOPERM" | "NOAUTH" | "ERR"));
        match (self.link.handle_reply(context.now), reply) {
            (Some((Command::HelloWhileSubscribed(_), _)), _) if is_denied => {
                (self.stays_subscribed, self.needs_subscription) = (true, true);
                self.timer.expire();
            }
            (Some((Command::GiveNotice, given_at)), reply) => {
                let unready = Some(if let Reply::Count(count) = reply {
                    count
                } else {
                    0
                });
                self.notice = Some(Notice { given_at, unready });
            }
            (Some((Command::SubscribeToHellos, _)), Reply::Error(reason)) if is_denied => {
                self.link.close(context);
                self.link.handle_closed(&Loss::Denied(reason.into()));
            }
            (Some((Command::SubscribeToHellos, _)), reply) => {
                self.needs_subscription = matches!(reply, Reply::Error(_));
            }
            _ => {}
        }
    }

    /// Gives notice of a switchover, again and again. Returns true once an answer to a notice from
    /// `since` on shows that every worker is ready, or that the node will not say.
    pub fn give_notice(&mut self, context: &mut Context, since: Time) -> bool {
        match self.notice.filter(|notice| notice.given_at >= since) {
            _ if !self.link.is_open() || self.stays_subscribed => return true,
            Some(Notice {
                unready: Some(0), ..
            }) => return true,
            Some(it) if it.unready.is_none() || !context.reached(it.given_at + NOTICE_REPEAT) => {}
            _ => {
                self.link.send(context, Command::GiveNotice);
                self.notice = Some(Notice {
                    given_at: context.now,
                    unready: None,
                });
            }
        }
        false
    }

    /// Something is sent even where there is no hello to say, so that a dead link is noticed.
    pub(super) fn say_if_due(
        &mut self,
        context: &mut Context,
        commands: &mut CommandLink,
        upkeep: Upkeep,
    ) {
        if !self.link.is_open() || self.link.pending() > 0 || !self.timer.fire(context) {
            return;
        }
        let keep_alive = match self.needs_subscription {
            true => Command::SubscribeToHellos,
            false => Command::Ping,
        };
        let command = match self.link.hello(context, upkeep) {
            Some(hello) if self.stays_subscribed => {
                commands.send(context, Command::Hello(hello));
                keep_alive
            }
            hello => hello.map_or(keep_alive, Command::HelloWhileSubscribed),
        };
        self.link.send(context, command);
    }
}
