//! Runs one of the dialogues of `proxy::opening` on a connection.

use bytes::Bytes;

use crate::net::Exchange;
use crate::proxy::opening::{ConnectError, Opening};

pub(super) async fn converse<Outcome>(
    exchange: &mut Exchange,
    dialogue: impl Fn(&[Bytes]) -> Result<Opening<Outcome>, ConnectError>,
) -> Result<Outcome, ConnectError> {
    let mut replies = Vec::new();
    loop {
        match dialogue(&replies)? {
            Opening::Ask(commands) if commands.is_empty() => {}
            Opening::Ask(commands) => exchange.send(&commands).await?,
            Opening::Done(outcome) => return Ok(outcome),
        }
        replies.push(exchange.reply().await?);
    }
}
