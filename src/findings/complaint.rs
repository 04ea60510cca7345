//! Why a node or a voter that is alive cannot be used.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError};

use super::finding::{Finding, Kind};
use crate::config::Address;

/// Why the sender of a hello was not given the voters' password.
pub(crate) const UNPROVEN: &str = "it has not proved that it has the voters' password";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Complaint {
    cause: Defect,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Defect {
    Login,
    Unproven,
    Permission,
    Full,
    Expired,
    NotYetValid,
    OtherName,
    UnknownIssuer,
    /// The far end refuses the certificate that we show, or our lack of one.
    OwnCertificate,
    Other,
}

impl Complaint {
    /// From an error of connecting and logging in. `None` unless the far end has turned us away,
    /// or TLS has failed.
    pub fn of_refusal(error: &io::Error) -> Option<Self> {
        if !matches!(
            error.kind(),
            ErrorKind::PermissionDenied | ErrorKind::InvalidData
        ) {
            return None;
        }
        let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
        let (cause, what) = match inner {
            Some(rustls::Error::InvalidCertificate(fault)) => of_certificate(fault),
            Some(rustls::Error::AlertReceived(alert)) => of_alert(*alert),
            _ => return Some(error.to_string().into()),
        };
        let text = format!("{what} ({error})");
        Some(Self { cause, text })
    }

    /// Whether the proxy's own password or certificates are at fault.
    pub fn is_about_credentials(&self) -> bool {
        !matches!(self.cause, Defect::Full | Defect::Other)
    }

    pub fn about_node(&self, node: &Address) -> Finding {
        let login = "Give this proxy the nodes' username and password in [[master]], and run \
                     `standfast reload`.";
        let finding = self.finding(&format!("node {node}"), login, "[master.tls]");
        finding.about(node)
    }

    pub fn about_voter(&self, voter: &Address) -> Finding {
        let login = "Give all voters the same username and password in [sentinel], and run \
                     `standfast reload`.";
        let finding = self.finding(&format!("voter {voter}"), login, "[sentinel.tls]");
        finding.about(voter)
    }

    fn finding(&self, subject: &str, login: &str, table: &str) -> Finding {
        let certificate = |remedy: String| (Kind::CertificateInvalid, remedy);
        let (kind, remedy) = match self.cause {
            Defect::Login => (Kind::LoginRefused, login.into()),
            Defect::Unproven => (
                Kind::LoginRefused,
                "If it is a stock Sentinel, list every voter in peers. If it is standfast, give both \
                 the same login in [sentinel]. If it is neither, an app is publishing on \
                 __sentinel__:hello."
                    .into(),
            ),
            Defect::Permission => (
                Kind::PermissionMissing,
                "Run `standfast check`, which names the ACL rules to add.".into(),
            ),
            Defect::Full => (
                Kind::LimitReached,
                "Raise its maxclients, or close some of its clients.".into(),
            ),
            Defect::Expired => certificate("Renew its certificate.".into()),
            Defect::NotYetValid => {
                certificate("Correct the clock of this host or of the issuer.".into())
            }
            Defect::OtherName => certificate(format!(
                "Issue it a certificate for this address, or set server_name in {table}."
            )),
            Defect::UnknownIssuer => {
                certificate(format!("Add its authority to the ca_file of {table}."))
            }
            Defect::OwnCertificate => certificate(format!(
                "Give {table} a cert_file that is valid, from an authority that it trusts."
            )),
            Defect::Other => (
                Kind::Unusable,
                "See its log, and run `standfast check`.".into(),
            ),
        };
        Finding::new(
            kind,
            format!("{subject} cannot be used: {}", self.text),
            remedy,
        )
    }
}

/// From the text of a Redis error, or any other reason.
impl From<String> for Complaint {
    fn from(text: String) -> Self {
        let cause = match text.split(' ').next() {
            Some("NOAUTH" | "WRONGPASS" | "AUTH" | "DENIED") => Defect::Login,
            Some("NOPERM") => Defect::Permission,
            _ if text == UNPROVEN => Defect::Unproven,
            _ if text.contains("max number of clients") || text.contains("maxclients") => {
                Defect::Full
            }
            _ => Defect::Other,
        };
        Self { cause, text }
    }
}

fn of_certificate(fault: &CertificateError) -> (Defect, &'static str) {
    use CertificateError as Fault;
    match fault {
        Fault::Expired | Fault::ExpiredContext { .. } => {
            (Defect::Expired, "its certificate has expired")
        }
        Fault::NotValidYet | Fault::NotValidYetContext { .. } => {
            (Defect::NotYetValid, "its certificate is not valid yet")
        }
        Fault::NotValidForName | Fault::NotValidForNameContext { .. } => {
            (Defect::OtherName, "its certificate is for another name")
        }
        // A new authority often has the name of the old one, and then only its signature differs.
        Fault::UnknownIssuer | Fault::BadSignature => (
            Defect::UnknownIssuer,
            "its certificate has an unknown issuer",
        ),
        _ => (Defect::Other, "its certificate is invalid"),
    }
}

fn of_alert(alert: AlertDescription) -> (Defect, &'static str) {
    let what = match alert {
        AlertDescription::CertificateExpired => "it says that this proxy's certificate has expired",
        AlertDescription::UnknownCA | AlertDescription::DecryptError => {
            "it says that this proxy's certificate has an unknown issuer"
        }
        AlertDescription::CertificateRequired => "it demands a certificate of this proxy",
        AlertDescription::BadCertificate
        | AlertDescription::CertificateRevoked
        | AlertDescription::CertificateUnknown
        | AlertDescription::UnsupportedCertificate => "it refuses this proxy's certificate",
        _ => return (Defect::Other, "it ends the TLS handshake"),
    };
    (Defect::OwnCertificate, what)
}
