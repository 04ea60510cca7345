//! The rules of a `user` line, applied from left to right.

use std::iter::once;

use super::User;
use super::passwords::{AclPassword, Passwords};
use super::selector::{AclChannels, Selector};

/// Every request is checked against a user's rules.
const RULES_MAX: usize = 1000;

impl User {
    /// A user starts disabled, with no password, no command and these `channels`. An error names
    /// a rule by its position, since it may hold a password.
    pub(in crate::config) fn parse(
        name: &str,
        rules: &[String],
        channels: &AclChannels,
    ) -> Result<Self, String> {
        Self::check_name(name)?;
        if rules.iter().flat_map(|rule| rule.split(' ')).count() > RULES_MAX {
            return Err(format!("a user can have {RULES_MAX} rules"));
        }
        let mut user = Self::new(name, channels);
        let mut rules = rules.iter().map(String::as_str);
        let count = rules.len();
        while let Some(rule) = rules.next() {
            let position = count - rules.len();
            let applied = match rule.strip_prefix('(') {
                Some(first) => selector(once(first).chain(&mut rules), channels)
                    .map(|selector| user.selectors.push(selector)),
                None => user.apply(rule, channels),
            };
            applied.map_err(|cause| format!("rule {position}: {cause}"))?;
        }
        Ok(user)
    }

    fn new(name: &str, channels: &AclChannels) -> Self {
        Self {
            name: name.to_owned(),
            enabled: false,
            passwords: Passwords::NONE,
            permissions: Selector::new(channels.clone()),
            selectors: Vec::new(),
        }
    }

    fn apply(&mut self, rule: &str, channels: &AclChannels) -> Result<(), &'static str> {
        match (rule.to_ascii_lowercase().as_str(), rule.split_at_checked(1)) {
            ("" | "sanitize-payload" | "skip-sanitize-payload", _) => {}
            ("on", _) => self.enabled = true,
            ("off", _) => self.enabled = false,
            ("nopass", _) => self.passwords = Passwords::Any,
            ("resetpass", _) => self.passwords = Passwords::NONE,
            ("clearselectors", _) => self.selectors.clear(),
            ("reset", _) => *self = Self::new(&self.name, channels),
            (_, Some((">", text))) => self.passwords.add(AclPassword::from_clear(text)),
            (_, Some(("#", hash))) => self.passwords.add(AclPassword::from_hash(hash)?),
            (_, Some(("<", text))) => self.passwords.remove(&AclPassword::from_clear(text))?,
            (_, Some(("!", hash))) => self.passwords.remove(&AclPassword::from_hash(hash)?)?,
            _ => self.permissions.apply(rule)?,
        }
        Ok(())
    }
}

/// Takes words up to the one that closes the parenthesis.
fn selector<'a>(
    words: impl Iterator<Item = &'a str>,
    channels: &AclChannels,
) -> Result<Selector, &'static str> {
    let mut selector = Selector::new(channels.clone());
    for word in words {
        let last = word.strip_suffix(')');
        // In quotes, one word holds several rules.
        for rule in last.unwrap_or(word).split_ascii_whitespace() {
            selector.apply(rule)?;
        }
        if last.is_some() {
            return Ok(selector);
        }
    }
    Err("the parenthesis is not closed")
}
