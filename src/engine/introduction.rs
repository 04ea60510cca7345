//! How this voter presents itself to its peers, and what `SENTINEL CONFIG SET` can change of that.

use serde::{Deserialize, Serialize};

use super::overrides::Overridable;
use super::password::{PlainPassword, credentials};
use crate::config::{Address, Credentials, SentinelConfig};

/// Empty, or 0, where nothing is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Introduction {
    pub host: String,
    pub port: u16,
    pub username: String,
    pub password: PlainPassword,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GlobalSetting {
    AnnounceIp(String),
    AnnouncePort(u16),
    SentinelUser(String),
    SentinelPass(PlainPassword),
}

impl From<&SentinelConfig> for Introduction {
    fn from(config: &SentinelConfig) -> Self {
        let (announce, login) = (config.announce.as_ref(), config.credentials.as_ref());
        Self {
            host: announce.map_or("", Address::host).to_owned(),
            port: (announce.map(Address::port).or(config.announce_port)).unwrap_or(0),
            username: login.and_then(|it| it.username.clone()).unwrap_or_default(),
            password: PlainPassword(login.map_or("", |it| it.password.expose()).to_owned()),
        }
    }
}

impl Introduction {
    pub(super) fn credentials(&self) -> Option<Credentials> {
        credentials(&self.username, &self.password)
    }
}

impl Overridable<GlobalSetting> for Introduction {
    fn text_of(&self, setting: &GlobalSetting) -> String {
        match setting {
            GlobalSetting::AnnounceIp(_) => self.host.clone(),
            GlobalSetting::AnnouncePort(_) => self.port.to_string(),
            GlobalSetting::SentinelUser(_) => self.username.clone(),
            GlobalSetting::SentinelPass(_) => self.password.0.clone(),
        }
    }

    fn overridden(&self, settings: impl Iterator<Item = GlobalSetting>) -> Self {
        let mut introduction = self.clone();
        for setting in settings {
            match setting {
                GlobalSetting::AnnounceIp(host) => introduction.host = host,
                GlobalSetting::AnnouncePort(port) => introduction.port = port,
                GlobalSetting::SentinelUser(username) => introduction.username = username,
                GlobalSetting::SentinelPass(password) => introduction.password = password,
            }
        }
        introduction
    }
}
