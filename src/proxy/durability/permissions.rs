//! Which of the apps' users may publish closing marks on one master.
//!
//! A mark goes out under the app's login. Were it refused, the app's user would show up in `ACL LOG`
//! for what it has not done. So the master is asked first.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::exchanges::{ExchangeId, Exchanges};
use crate::config::Address;
use crate::proxy::command::MarkChannel;

/// How long a refusal is believed. The question can itself be an entry in `ACL LOG`.
pub(super) const SWEEPS_AFTER_REFUSAL: u8 = 60;

enum Permission {
    Asked,
    Granted,
    /// It is asked for again after so many more sweeps.
    Refused(u8),
}

#[derive(Default)]
pub(super) struct Permissions {
    users: BTreeMap<Bytes, Permission>,
    /// Open while questions are out, with whom each reply is about. The greeting is about nobody.
    inquiry: Option<(ExchangeId, VecDeque<Option<Bytes>>)>,
}

impl Permissions {
    /// If that is not known yet, it finds out for the next batch.
    #[inline]
    pub fn allow(
        &mut self,
        user: &[u8],
        master: &Address,
        channel: &MarkChannel,
        exchanges: &mut Exchanges,
    ) -> bool {
        if let Some(known) = self.users.get(user) {
            return matches!(known, Permission::Granted);
        }
        let user = Bytes::copy_from_slice(user);
        let (id, subjects) =
            (self.inquiry).get_or_insert_with(|| (exchanges.open(master), [None].into()));
        exchanges.send(*id, [channel.dry_run_command(&user)]);
        subjects.push_back(Some(user.clone()));
        self.users.insert(user, Permission::Asked);
        false
    }

    pub fn is_asking_on(&self, id: ExchangeId) -> bool {
        self.inquiry.as_ref().is_some_and(|(own, _)| *own == id)
    }

    /// Returns whether it is a refusal that someone should mend.
    pub fn handle_reply(&mut self, reply: &[u8], exchanges: &mut Exchanges) -> bool {
        let Some((_, subjects)) = &mut self.inquiry else {
            return false;
        };
        let Some(user) = subjects.pop_front().flatten() else {
            return false;
        };
        if subjects.is_empty() {
            self.close(exchanges);
        }
        let permission = match reply {
            // Redis 6.2 does not know the question, and lets a user have all channels by default.
            _ if reply.starts_with(b"+") || reply.starts_with(b"-ERR") => Permission::Granted,
            _ if reply.starts_with(b"$") || reply.starts_with(b"-NOPERM") => {
                Permission::Refused(SWEEPS_AFTER_REFUSAL)
            }
            _ => Permission::Refused(0),
        };
        let is_lasting = matches!(permission, Permission::Refused(1..));
        self.users.insert(user, permission);
        is_lasting
    }

    /// The user's rights have changed since it was asked about.
    pub fn refuse(&mut self, user: &[u8]) {
        if let Some(permission) = self.users.get_mut(user) {
            *permission = Permission::Refused(SWEEPS_AFTER_REFUSAL);
        }
    }

    /// Questions that are unanswered are asked again after the next sweep.
    pub fn close(&mut self, exchanges: &mut Exchanges) {
        if let Some((id, subjects)) = self.inquiry.take() {
            exchanges.close(id);
            let unanswered = subjects.into_iter().flatten();
            (self.users).extend(unanswered.map(|user| (user, Permission::Refused(0))));
        }
    }

    /// Call it about once a second.
    pub fn sweep(&mut self) {
        self.users.retain(|_, permission| match permission {
            Permission::Refused(0) => false,
            Permission::Refused(sweeps) => {
                *sweeps -= 1;
                true
            }
            Permission::Asked | Permission::Granted => true,
        });
    }
}
