//! How this voter presents itself to its peers, and how `SENTINEL CONFIG SET` combines with the
//! config file: a value set at run time holds until the file's own value for it changes.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use super::fingerprint::fingerprint;
use super::password::Password;
use super::password::credentials;
use crate::config::{Address, Credentials, SentinelConfig};

/// Empty, or 0, where nothing is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Introduction {
    pub host: String,
    pub port: u16,
    pub username: String,
    pub password: Password,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GlobalSetting {
    AnnounceIp(String),
    AnnouncePort(u16),
    SentinelUser(String),
    SentinelPass(Password),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GlobalOverride {
    setting: GlobalSetting,
    /// Of the file's value when this was set: the value itself may be a password.
    file_fingerprint: u32,
}

/// The file's introduction, and the overrides that still hold.
pub(super) struct Introducer {
    file: Introduction,
    overrides: Vec<GlobalOverride>,
}

impl From<&SentinelConfig> for Introduction {
    fn from(config: &SentinelConfig) -> Self {
        let (announce, login) = (config.announce.as_ref(), config.credentials.as_ref());
        Self {
            host: announce.map_or("", Address::host).to_owned(),
            port: (announce.map(Address::port).or(config.announce_port)).unwrap_or(0),
            username: login.and_then(|it| it.username.clone()).unwrap_or_default(),
            password: Password(login.map_or("", |it| it.password.expose()).to_owned()),
        }
    }
}

impl Introduction {
    pub(super) fn credentials(&self) -> Option<Credentials> {
        credentials(&self.username, &self.password)
    }

    fn fingerprint(&self, like: &GlobalSetting) -> u32 {
        match like {
            GlobalSetting::AnnounceIp(_) => fingerprint(&self.host),
            GlobalSetting::AnnouncePort(_) => fingerprint(&self.port.to_string()),
            GlobalSetting::SentinelUser(_) => fingerprint(&self.username),
            GlobalSetting::SentinelPass(_) => fingerprint(&self.password.0),
        }
    }
}

impl Introducer {
    pub fn new(file: Introduction, mut overrides: Vec<GlobalOverride>) -> Self {
        overrides.retain(|change| change.file_fingerprint == file.fingerprint(&change.setting));
        Self { file, overrides }
    }

    pub fn overrides(&self) -> &[GlobalOverride] {
        &self.overrides
    }

    pub fn reload(&mut self, file: Introduction) {
        *self = Self::new(file, std::mem::take(&mut self.overrides));
    }

    pub fn set(&mut self, setting: GlobalSetting) {
        (self.overrides).retain(|earlier| discriminant(&earlier.setting) != discriminant(&setting));
        self.overrides.push(GlobalOverride {
            file_fingerprint: self.file.fingerprint(&setting),
            setting,
        });
    }

    pub fn in_force(&self) -> Introduction {
        let mut introduction = self.file.clone();
        for change in &self.overrides {
            match change.setting.clone() {
                GlobalSetting::AnnounceIp(host) => introduction.host = host,
                GlobalSetting::AnnouncePort(port) => introduction.port = port,
                GlobalSetting::SentinelUser(username) => introduction.username = username,
                GlobalSetting::SentinelPass(password) => introduction.password = password,
            }
        }
        introduction
    }
}
