//! Which of the apps' users may publish marks on one master.
//!
//! A mark goes out under the app's login. Were it refused, the app's user would show up in `ACL LOG`
//! for what it has not done. So the master is asked first.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::complaints::{Complaints, SWEEPS_AFTER_REFUSAL};
use crate::config::Address;
use crate::findings::rights;
use crate::proxy::exchanges::{ExchangeId, Exchanges};
use crate::proxy::receipts::MarkChannel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permission {
    /// The master has not said, or not yet.
    Unknown,
    Granted,
    /// The master has no `ACL DRYRUN`, as Redis 6.2 has none. Only sending a mark can show.
    Presumed,
    Refused,
}

#[derive(Default)]
pub(super) struct Permissions {
    /// Each with the number of sweeps after which it is asked for again, if it ever is.
    users: BTreeMap<Bytes, (Permission, Option<u8>)>,
    /// Open while questions are out, with the user that each awaited reply is about. The first reply
    /// is to the connection's own greeting, and has `None`.
    inquiry: Option<(ExchangeId, VecDeque<Option<Bytes>>)>,
}

impl Permissions {
    /// Whether `user` may publish marks. If that is not known yet, it asks, for the sake of later batches.
    #[inline]
    pub fn of(
        &mut self,
        user: &[u8],
        master: &Address,
        channel: &MarkChannel,
        exchanges: &mut Exchanges,
    ) -> Permission {
        if let Some((known, _)) = self.users.get(user) {
            return *known;
        }
        let user = Bytes::copy_from_slice(user);
        let (id, subjects) =
            (self.inquiry).get_or_insert_with(|| (exchanges.open(master), [None].into()));
        exchanges.send(*id, [channel.dry_run_command(&user)]);
        subjects.push_back(Some(user.clone()));
        self.users.insert(user, (Permission::Unknown, None));
        Permission::Unknown
    }

    pub fn is_asking_on(&self, id: ExchangeId) -> bool {
        self.inquiry.as_ref().is_some_and(|(own, _)| *own == id)
    }

    pub fn handle_reply(
        &mut self,
        reply: &[u8],
        exchanges: &mut Exchanges,
        complaints: &mut Complaints,
    ) {
        let Some((_, subjects)) = &mut self.inquiry else {
            return;
        };
        let Some(user) = subjects.pop_front().flatten() else {
            return;
        };
        if subjects.is_empty() {
            self.close(exchanges);
        }
        let answer = match reply {
            [b'+', ..] => {
                complaints.forgive_user(&user);
                (Permission::Granted, None)
            }
            [b'$', ..] => (Permission::Refused, Some(SWEEPS_AFTER_REFUSAL)),
            _ if reply.starts_with(b"-ERR") => (Permission::Presumed, None),
            _ if reply.starts_with(b"-NOPERM") => {
                complaints.note_own_rule(rights::DRY_RUN);
                (Permission::Unknown, Some(SWEEPS_AFTER_REFUSAL))
            }
            _ => (Permission::Unknown, Some(0)),
        };
        self.users.insert(user, answer);
    }

    /// Redis has refused this user's mark, so its rights have changed since the master was asked.
    pub fn refuse(&mut self, user: &[u8]) {
        if let Some(known) = self.users.get_mut(user) {
            *known = (Permission::Refused, Some(SWEEPS_AFTER_REFUSAL));
        }
    }

    /// Questions that are unanswered are asked again after the next sweep.
    pub fn close(&mut self, exchanges: &mut Exchanges) {
        if let Some((id, subjects)) = self.inquiry.take() {
            exchanges.close(id);
            let unanswered = subjects.into_iter().flatten();
            (self.users).extend(unanswered.map(|user| (user, (Permission::Unknown, Some(0)))));
        }
    }

    /// Call it about once a second.
    pub fn sweep(&mut self) {
        self.users.retain(|_, (_, sweeps)| match sweeps {
            Some(0) => false,
            Some(sweeps) => {
                *sweeps -= 1;
                true
            }
            None => true,
        });
    }
}
