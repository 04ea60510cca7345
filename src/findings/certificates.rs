//! When a certificate runs out.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::finding::{Finding, Kind};

/// A short-lived certificate gets the last fifth of its life instead, since it is always this near its end.
const NOTICE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Validity {
    pub expires_at: SystemTime,
    lifetime: Duration,
}

impl Validity {
    /// That of the first certificate, which names its holder. One of an authority behind it may
    /// have expired and be of no use to anybody.
    pub fn of(chain: &[CertificateDer]) -> Option<Self> {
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
