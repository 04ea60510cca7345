//! The users of the Sentinel port: who may log in, and what each may then run. They follow
//! Redis's ACL, so that a `sentinel.conf` admits here exactly whom it admits to Sentinel.

mod access;
mod commands;
mod passwords;
mod rules;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::access::Access;
pub(crate) use self::commands::served_commands;
use self::passwords::Passwords;
pub(super) use self::selector::AclChannels;
use self::selector::Selector;
use super::secret::{Credentials, DEFAULT_USER, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Users(BTreeMap<String, Arc<User>>);

impl Users {
    /// One user who may run everything. Without credentials, that is whoever connects.
    pub fn only(credentials: Option<&Credentials>) -> Self {
        let name = credentials.map_or(DEFAULT_USER, Credentials::user);
        let mut user = User::with_access(name, credentials.map(|it| &it.password), Access::Full);
        if credentials.is_none() {
            user.passwords = Passwords::Any;
        }
        Self([(user.name.clone(), Arc::new(user))].into())
    }

    /// Replaces any user of the same name.
    pub(super) fn insert(&mut self, user: User) {
        self.0.insert(user.name.clone(), Arc::new(user));
    }

    /// Disabled users are included.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn enabled(&self, name: &str) -> Option<&Arc<User>> {
        self.0.get(name).filter(|user| user.enabled)
    }

    pub fn log_in(&self, name: &str, password: &str) -> Option<&Arc<User>> {
        self.enabled(name)
            .filter(|user| user.passwords.accept(password))
    }

    /// Who a client is before it logs in, if it need not.
    pub fn anonymous(&self) -> Option<&Arc<User>> {
        self.enabled(DEFAULT_USER)
            .filter(|_| self.default_has_no_password())
    }

    /// Who a client becomes that presents these credentials, or none.
    pub(super) fn admit(&self, credentials: Option<&Credentials>) -> Option<&Arc<User>> {
        match credentials {
            Some(login) => self.log_in(login.user(), login.password.expose()),
            None => self.anonymous(),
        }
    }

    /// Redis asks this without regard to whether that user is enabled.
    pub fn default_has_no_password(&self) -> bool {
        let default = self.0.get(DEFAULT_USER);
        default.is_some_and(|user| user.passwords == Passwords::Any)
    }

    pub(super) fn admit_nobody(&self) -> bool {
        let mut users = self.0.values();
        users.all(|user| !user.enabled || user.passwords.accept_nothing())
    }

    /// The logins whose passwords were given in the clear, and not only as hashes.
    pub(super) fn known_logins(&self) -> impl Iterator<Item = Credentials> {
        let enabled = self.0.values().filter(|user| user.enabled);
        enabled.filter_map(|user| {
            Some(Credentials {
                username: (user.name != DEFAULT_USER).then(|| user.name.clone()),
                password: user.passwords.known()?.clone(),
            })
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct User {
    name: String,
    enabled: bool,
    passwords: Passwords,
    permissions: Selector,
    /// Further sets of permissions, written in parentheses. Any one set may allow a request.
    selectors: Vec<Selector>,
}

/// What a user lacks for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Command,
    Channel,
}

impl User {
    pub(super) fn with_access<'a>(
        name: &str,
        passwords: impl IntoIterator<Item = &'a Secret>,
        access: Access,
    ) -> Self {
        Self {
            name: name.to_owned(),
            enabled: true,
            passwords: Passwords::one_of(passwords),
            permissions: access.selector(),
            selectors: Vec::new(),
        }
    }

    pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
        let is_word =
            !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control());
        is_word.then_some(()).ok_or("a user's name is one word")
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// None if it needs no password.
    pub fn password_hashes(&self) -> impl Iterator<Item = &Secret> {
        self.passwords.hashes()
    }

    /// `command` is in lower case, and a subcommand is written `command|subcommand`.
    pub fn check(&self, command: &str, arguments: &[&str]) -> Result<(), Denial> {
        let mut denial = Denial::Command;
        for selector in std::iter::once(&self.permissions).chain(&self.selectors) {
            if selector.allows_command(command, arguments) {
                if selector.allows_channels(command, arguments) {
                    return Ok(());
                }
                denial = Denial::Channel;
            }
        }
        Err(denial)
    }

    pub fn may_run(&self, command: &str) -> bool {
        self.check(command, &[]).is_ok()
    }
}
