//! When a certificate runs out.

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::finding::{Finding, Kind};
use crate::net::{Exchange, read_certificates};

/// How long before its expiry a certificate is reported. A short-lived one would always be, so it
/// is reported only in the last fifth of its life.
const NOTICE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Validity {
    expires_at: SystemTime,
    lifetime: Duration,
}

impl Validity {
    pub fn of_file(path: &Path) -> Option<Self> {
        Self::of(&read_certificates(path).ok()?)
    }

    /// Of the certificate that the far end has shown.
    pub fn of_peer(exchange: &Exchange) -> Option<Self> {
        Self::of(exchange.stream().peer_certificates())
    }

    /// Only the first certificate counts, which names its holder. A chain can still be valid when
    /// one of the authorities' certificates in it has expired.
    fn of(chain: &[CertificateDer]) -> Option<Self> {
        let certificate = Certificate::from_der(chain.first()?).ok()?;
        let validity = certificate.tbs_certificate().validity();
        let (start, end) = (
            validity.not_before.to_unix_duration(),
            validity.not_after.to_unix_duration(),
        );
        Some(Self {
            expires_at: SystemTime::UNIX_EPOCH + end,
            lifetime: end.saturating_sub(start),
        })
    }

    pub fn expires_at(self) -> SystemTime {
        self.expires_at
    }

    /// `subject` is the certificate's file, or the node that has shown it.
    pub fn finding(self, subject: impl Display, now: SystemTime) -> Option<Finding> {
        let (kind, verb) = match self.expires_at.duration_since(now) {
            Err(_) => (Kind::CertificateInvalid, "has expired"),
            Ok(left) if left < NOTICE.min(self.lifetime / 5) => {
                (Kind::CertificateExpires, "expires")
            }
            Ok(_) => return None,
        };
        let time = humantime::format_rfc3339_seconds(self.expires_at);
        let message = format!("the certificate of {subject} {verb} at {time}");
        Some(Finding::new(kind, message, "Renew it. No restart is needed.").about(subject))
    }
}
