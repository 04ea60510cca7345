//! Serves the requests that arrive on the Sentinel port.

use super::event::ProcessEvent;
use super::group::Group;
use super::hello::Hello;
use super::id::parse_id;
use super::request::{Answer, Refusal, Request, Setting};
use super::{Definition, Engine, find};
use crate::config::{Address, Secret};
use crate::status::Vote;

const MASTERS_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 256;

impl Request {
    pub(super) fn must_be_saved(&self) -> bool {
        match self {
            Self::IsMasterDown { candidate, .. } => candidate.is_some(),
            Self::Hello { .. } | Self::Failover { .. } | Self::Probe | Self::Announce { .. } => {
                false
            }
            Self::Monitor { .. }
            | Self::Set { .. }
            | Self::Configure(_)
            | Self::Pause { .. }
            | Self::Remove { .. }
            | Self::Reset { .. }
            | Self::Forget { .. }
            | Self::Flush => true,
        }
    }
}

impl<Ticket> Engine<Ticket> {
    pub(super) fn serve(&mut self, request: Request) -> Result<Answer, Refusal> {
        let (groups, context) = (&mut self.groups, &mut self.context);
        match request {
            Request::IsMasterDown {
                address,
                epoch,
                candidate,
            } => {
                return self.give_opinion(&address, epoch, candidate.as_deref());
            }
            Request::Hello {
                message,
                password_hashes,
                is_permitted,
            } => self.take_hello(&message, &password_hashes, is_permitted),
            Request::Failover {
                master,
                from,
                to,
                mode,
            } => {
                named(groups, &master)?.request_failover(context, from, to, mode)?;
            }
            Request::Monitor {
                master,
                address,
                quorum,
            } => self.monitor(&master, address, quorum)?,
            Request::Set { master, settings } => named(groups, &master)?.set(context, settings)?,
            Request::Configure(settings) => {
                for setting in settings {
                    self.introduction.set(setting);
                }
                self.apply_introduction();
            }
            Request::Pause { .. } if context.membership.observer => return Err(Refusal::Observer),
            Request::Pause { master, length } => named(groups, &master)?.pause(context, length),
            Request::Remove { master } => self.remove(&master)?,
            Request::Reset { master } => named(groups, &master)?.reset(context),
            Request::Forget { name } => self.forget(&name)?,
            Request::Probe => groups.iter_mut().for_each(|group| group.probe(context)),
            Request::Flush => drop(context.ask_for_write()),
            Request::Announce { name, payload } => {
                context.announce(ProcessEvent::Relayed(name, payload))
            }
        }
        Ok(Answer::Done)
    }

    fn give_opinion(
        &mut self,
        address: &Address,
        epoch: u64,
        candidate: Option<&str>,
    ) -> Result<Answer, Refusal> {
        let invalid = |what: &str| Refusal::Invalid(format!("Invalid {what}"));
        let candidate = candidate
            .map(|id| parse_id(id).ok_or_else(|| invalid("candidate id")))
            .transpose()?;
        if candidate.is_some() && !self.context.is_plausible(epoch) {
            return Err(invalid("epoch: it is too far ahead"));
        }
        let group = self.groups.iter_mut().find(|it| it.is_master_at(address));
        Ok(match group.filter(|_| !self.context.membership.observer) {
            Some(group) => group.give_opinion(&mut self.context, epoch, candidate),
            None => Answer::Opinion {
                down: false,
                vote: Vote::default(),
            },
        })
    }

    fn take_hello(&mut self, message: &[u8], password_hashes: &[Secret], is_permitted: bool) {
        let login = self.peer_credentials();
        let has_password = login.is_some_and(|it| password_hashes.contains(&it.password_hash()));
        if let Some(hello) = Hello::parse(message).filter(|_| is_permitted || has_password)
            && let Ok(group) = named(&mut self.groups, &hello.master)
        {
            group.handle_direct_hello(&mut self.context, hello, has_password);
        }
    }

    fn monitor(&mut self, name: &str, address: Address, quorum: usize) -> Result<(), Refusal> {
        Setting::Quorum(quorum).validate()?;
        // A name is one word in events, and one field in hellos.
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b',');
        if !is_plain || !(1..=NAME_BYTES_MAX).contains(&name.len()) {
            return Err(Refusal::Invalid(
                "A master's name is one word of ASCII, without commas".into(),
            ));
        }
        if named(&mut self.groups, name).is_ok() {
            return Err(Refusal::DuplicateMaster);
        }
        if self.groups.len() >= MASTERS_MAX {
            return Err(Refusal::Invalid(format!(
                "At most {MASTERS_MAX} masters can be monitored"
            )));
        }
        self.add_group(Definition::monitored(name, address, quorum), None);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Result<(), Refusal> {
        let index = self.groups.iter().position(|group| group.name() == name);
        let index = index.ok_or(Refusal::NoSuchMaster)?;
        if !self.groups[index].is_monitored() {
            let advice = "This master is in the config file: remove it there and reload";
            return Err(Refusal::Invalid(advice.into()));
        }
        self.groups.remove(index).retire(&mut self.context);
        Ok(())
    }

    fn forget(&mut self, name: &str) -> Result<(), Refusal> {
        let mut known = false;
        for group in &self.groups {
            known |= group.may_forget(&mut self.context, name)?;
        }
        for group in &mut self.groups {
            group.forget(&mut self.context, name);
        }
        known.then_some(()).ok_or(Refusal::NothingToForget)
    }
}

fn named<'a>(groups: &'a mut [Group], name: &str) -> Result<&'a mut Group, Refusal> {
    let group = find(groups, name).ok_or(Refusal::NoSuchMaster)?;
    group.touch();
    Ok(group)
}
