//! The senders of hellos that are not yet known as voters. Each is asked for one report.

use crate::config::Address;
use crate::engine::command::{Input, Reply};
use crate::engine::context::{Context, FarEnd, LinkId};
use crate::engine::hello::Hello;
use crate::engine::limits::HELLO_PERIOD;
use crate::engine::link::Upkeep;
use crate::engine::peer::Peer;
use crate::engine::report::Report;
use crate::engine::time::Time;
use crate::findings::Complaint;

#[derive(Default)]
pub(super) struct Applicants {
    /// Each with how far it is trusted with the voters' password.
    waiting: Vec<(Peer, FarEnd)>,
    /// The last applicant that could not be used: when, where and why.
    rejection: Option<(Time, Address, Complaint)>,
    /// When an application last ended.
    ended_at: Time,
}

impl Applicants {
    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    pub fn empty_since(&self) -> Option<Time> {
        self.waiting.is_empty().then_some(self.ended_at)
    }

    /// The address of one that has lately said hello and could not be used, and the reason.
    pub fn recent_rejection(&self, now: Time) -> Option<(&Address, &Complaint)> {
        let (at, address, reason) = self.rejection.as_ref()?;
        (now < *at + 3 * HELLO_PERIOD).then_some((address, reason))
    }

    /// A hello that came with the password replaces one from the same address that did not.
    pub fn add(&mut self, context: &mut Context, hello: Hello, remote: FarEnd) {
        let is_sender = |applicant: &Peer| *applicant.address() == hello.address;
        if remote == FarEnd::Peer {
            self.remove(context, |it, before| is_sender(it) && before != remote);
        }
        if !self.waiting.iter().any(|(other, _)| is_sender(other)) {
            let (address, id) = (hello.address.clone(), hello.id.clone());
            let mut applicant = Peer::new(context.now, address, Some(id));
            applicant.handle_hello(context.now, &hello);
            self.waiting.push((applicant, remote));
        }
    }

    /// An applicant's first report ends its application. Returns it if it is accepted, with that
    /// reply and when it was asked for.
    pub fn handle_input(
        &mut self,
        context: &mut Context,
        link: LinkId,
        input: Input,
        is_colleague: impl Fn(&Context, &Report) -> bool,
    ) -> Option<(Peer, (Reply, Time))> {
        let index = self.waiting.iter().position(|(it, _)| it.link().is(link))?;
        let is_lost = matches!(input, Input::Closed(_));
        let answer = self.waiting[index].0.handle_input(context, input);
        if !is_lost && answer.is_none() {
            return None;
        }
        let (mut applicant, _) = self.waiting.swap_remove(index);
        self.ended_at = context.now;
        if let Some(answer) = answer
            && matches!(&answer.0, Reply::Report(report) if is_colleague(context, report))
            && applicant.is_identified()
        {
            (self.rejection).take_if(|(_, address, _)| address == applicant.address());
            return Some((applicant, answer));
        }
        if let Some(reason) = applicant.health().complaint() {
            self.rejection = Some((context.now, applicant.address().clone(), reason.clone()));
        }
        applicant.close(context);
        None
    }

    /// Drops those that have not answered in time.
    pub fn review(&mut self, context: &mut Context) {
        let now = context.now;
        self.remove(context, |it, _| now > it.heard_at() + HELLO_PERIOD);
    }

    pub fn probe(&mut self, context: &mut Context, upkeep: Upkeep) {
        for (applicant, remote) in &mut self.waiting {
            applicant.interview(context, upkeep, *remote);
        }
    }

    pub fn close(&mut self, context: &mut Context) {
        self.remove(context, |_, _| true);
    }

    fn remove(&mut self, context: &mut Context, is_unwanted: impl Fn(&Peer, FarEnd) -> bool) {
        for (mut applicant, _) in (self.waiting).extract_if(.., |(it, how)| is_unwanted(it, *how)) {
            applicant.close(context);
            self.ended_at = context.now;
        }
    }
}
