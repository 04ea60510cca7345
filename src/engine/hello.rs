//! The message with which voters find each other. Anyone who may publish can forge one, so it is
//! only ever a reason to ask the voter that it names.

use std::fmt;
use std::sync::Arc;

use super::id::{Id, parse_id};
use crate::config::Address;

const BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hello {
    pub address: Address,
    pub id: Id,
    pub current_epoch: u64,
    pub master: Arc<str>,
    pub master_address: Address,
    pub config_epoch: u64,
}

impl Hello {
    pub fn parse(message: &[u8]) -> Option<Self> {
        if message.len() > BYTES_MAX {
            return None;
        }
        let fields: Vec<&str> = str::from_utf8(message).ok()?.split(',').collect();
        let [
            host,
            port,
            id,
            epoch,
            master,
            master_host,
            master_port,
            config_epoch,
        ] = fields[..]
        else {
            return None;
        };
        Some(Self {
            address: parse_address(host, port)?,
            id: parse_id(id)?,
            current_epoch: parse_epoch(epoch)?,
            master: master.into(),
            master_address: parse_address(master_host, master_port)?,
            config_epoch: parse_epoch(config_epoch)?,
        })
    }
}

impl fmt::Display for Hello {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{},{},{},{},{},{},{},{}",
            self.address.host(),
            self.address.port(),
            self.id,
            self.current_epoch,
            self.master,
            self.master_address.host(),
            self.master_address.port(),
            self.config_epoch
        )
    }
}

pub(super) fn parse_address(host: &str, port: &str) -> Option<Address> {
    Address::checked(host, port.parse().ok()?).ok()
}

/// Epochs travel as signed integers too, which also leaves room to add one.
pub(super) fn parse_epoch(text: &str) -> Option<u64> {
    text.parse::<i64>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: &str = "::1,26379,0123456789abcdef,7,cache,redis-a.internal,6379,5";

    #[test]
    fn a_hello_survives_the_wire() {
        let hello = Hello::parse(HELLO.as_bytes()).unwrap();
        assert_eq!((hello.current_epoch, hello.config_epoch), (7, 5));
        assert_eq!(hello.to_string(), HELLO);
    }

    #[test]
    fn a_malformed_hello_is_dropped() {
        let flaws = [
            (",5", ""),
            (",5", ",5,6"),
            (",7,", ",-1,"),
            (",7,", ",18446744073709551615,"),
            ("26379", "0"),
            ("::1", "a b"),
            ("abcdef", "abc\r\ndef"),
        ];
        for (sound, flawed) in flaws {
            let hello = HELLO.replace(sound, flawed);
            assert_eq!(Hello::parse(hello.as_bytes()), None, "{hello}");
        }
    }
}
