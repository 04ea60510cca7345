//! An entry of `nodes`: `host[:port]`, or a `redis://` or `rediss://` URL.

use percent_encoding::percent_decode_str;
use url::Url;

use super::address::{Address, REDIS_PORT};
use super::scalar::FromText;
use super::secret::{Credentials, Secret};

pub(super) struct NodeUrl {
    pub address: Address,
    /// `None` if there was no scheme to say.
    pub tls: Option<bool>,
    pub credentials: Option<Credentials>,
}

/// Errors never quote the text, which may hold a password.
impl FromText for NodeUrl {
    fn from_text(text: &str) -> Result<Self, String> {
        if !text.contains("://") {
            return Ok(Self {
                address: Address::parse_or_port(text, REDIS_PORT)?,
                tls: None,
                credentials: None,
            });
        }
        let url = Url::parse(text).map_err(|error| format!("not a URL: {error}"))?;
        let tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err("a URL must begin with redis:// or rediss://".into()),
        };
        if !matches!(url.path(), "" | "/" | "/0") || url.query().or(url.fragment()).is_some() {
            return Err("end the URL after the port: each app selects its own database".into());
        }
        let host = url.host_str().unwrap_or_default();
        Ok(Self {
            address: Address::parse_or_port(host, url.port().unwrap_or(REDIS_PORT))?,
            tls: Some(tls),
            credentials: credentials(&url)?,
        })
    }
}

fn credentials(url: &Url) -> Result<Option<Credentials>, String> {
    let username = Some(decode(url.username())?).filter(|name| !name.is_empty());
    match url.password() {
        Some(password) => Ok(Some(Credentials {
            username,
            password: Secret::new(decode(password)?),
        })),
        None if username.is_some() => {
            Err("write credentials in a URL as user:password@ or :password@".into())
        }
        None => Ok(None),
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "the credentials are not UTF-8")?.into())
}
