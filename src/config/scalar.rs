//! Single values as people write them. Templates quote everything, so `"2"` is as good as `2`.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

use super::address::{Address, Listen, SENTINEL_PORT};
use super::socket_mode::SocketMode;

/// The bound catches slips such as `5M`, which means five months.
pub(crate) const DURATION_MAX: Duration = Duration::from_secs(24 * 60 * 60);

/// A value that is read from the text of a TOML string, number or boolean.
pub(super) struct Scalar<T>(pub T);

pub(super) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

impl<T: FromText> Scalar<T> {
    fn from_value(value: toml::Value) -> Result<Self, String> {
        let parsed = match value {
            toml::Value::String(text) => T::from_text(text.trim()),
            toml::Value::Array(_) | toml::Value::Table(_) => Err("expected one value".into()),
            other => T::from_text(&other.to_string()),
        };
        parsed.map(Self)
    }
}

impl<'de, T: FromText> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_value(toml::Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// A list, or one value that stands for a list of one.
pub(super) fn list<'de, D: Deserializer<'de>, T: FromText>(
    deserializer: D,
) -> Result<Vec<Scalar<T>>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    let scalars: Result<_, String> = values.into_iter().map(Scalar::from_value).collect();
    scalars.map_err(de::Error::custom)
}

/// Replaces a default with what was written, if anything was.
pub(super) fn or<T>(written: Option<Scalar<T>>, default: T) -> T {
    written.map_or(default, |scalar| scalar.0)
}

impl FromText for usize {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
            .map_err(|_| format!("expected a whole number, not {text:?}"))
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
            .map_err(|_| format!("expected true or false, not {text:?}"))
    }
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl FromText for ByteSize {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
            .map_err(|_| format!("expected a size such as \"64MiB\", not {text:?}"))
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!(
                "{text} needs a unit: write \"{text}ms\" or \"{text}s\""
            ));
        }
        humantime::parse_duration(text)
            .map_err(|_| format!("expected a duration such as \"500ms\" or \"5s\", not {text:?}"))
    }
}

/// For a command-line flag.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let length = Some(Duration::from_text(text)?).filter(|it| *it <= DURATION_MAX);
    length.ok_or_else(|| "it can be at most 24h".to_owned())
}

impl FromText for Listen {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl FromText for SocketMode {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// The address of a Sentinel port.
impl FromText for Address {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::parse_or_port(text, SENTINEL_PORT)
    }
}
