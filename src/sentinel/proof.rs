//! How a voter shows that it has a password without giving it away.
//!
//! Any app can publish a hello, so the address in one gets our password only after this proof. The
//! proof covers that address too. Otherwise a forger could pass the challenge on to a real voter.

use std::io::{self, ErrorKind};

use ring::hmac::{self, HMAC_SHA256, Key};
use ring::rand::{SecureRandom, SystemRandom};

use crate::config::{Address, Credentials, Secret};
use crate::findings::UNPROVEN;
use crate::net::Exchange;
use crate::resp::codec::{bytes, items};

/// The voter at `address` answers `challenge` with this, for each password of the user in question.
pub(super) fn give(password_hash: &Secret, challenge: &str, address: &Address) -> Vec<u8> {
    let signature = hmac::sign(&key(password_hash), &message(challenge, address));
    signature.as_ref().to_vec()
}

/// Returns those of `logins` that the far end proves to have. If there is none, the error's kind is
/// `PermissionDenied`.
pub(crate) async fn demand(
    exchange: &mut Exchange,
    address: &Address,
    logins: &[Credentials],
) -> io::Result<Vec<Credentials>> {
    let mut proven = Vec::new();
    for login in logins {
        let mut random = [0; 16];
        (SystemRandom::new().fill(&mut random)).map_err(|_| io::Error::other("no randomness"))?;
        let challenge = hex::encode(random);
        let question = ["STANDFAST", "PROVE", login.user(), &challenge];
        let proofs = exchange.request(&question).await?;
        let (key, message) = (key(&login.password_hash()), message(&challenge, address));
        let is_valid = |proof: &[u8]| hmac::verify(&key, &message, proof).is_ok();
        if items(&proofs).iter().filter_map(bytes).any(is_valid) {
            proven.push(login.clone());
        }
    }
    match proven.is_empty() && !logins.is_empty() {
        true => Err(io::Error::new(ErrorKind::PermissionDenied, UNPROVEN)),
        false => Ok(proven),
    }
}

/// A `sentinel.conf` may have only a password's hash.
fn key(password_hash: &Secret) -> Key {
    Key::new(HMAC_SHA256, password_hash.expose().as_bytes())
}

fn message(challenge: &str, address: &Address) -> Vec<u8> {
    format!("standfast voter {address} {challenge}").into_bytes()
}
