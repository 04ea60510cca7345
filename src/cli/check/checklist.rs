//! What was found, and how to mend it.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::findings::{Finding, Kind};

/// These stop apps from being served, and so are errors. Other findings are warnings.
const GRAVE: [Kind; 7] = [
    Kind::CertificateInvalid,
    Kind::ClusterNode,
    Kind::LoginRefused,
    Kind::NoMaster,
    Kind::NodeDiskFails,
    Kind::RequestsRefused,
    Kind::StateNotSaved,
];

#[derive(Default, Serialize)]
pub(super) struct Checklist {
    findings: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    level: Grade,
    /// As in the status, for what that would list too.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    subject: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Error,
}

impl Checklist {
    pub fn ok(&mut self, subject: impl Display, message: impl Display) {
        self.add(Grade::Ok, subject, message, None);
    }

    /// It works, with less margin than it should have.
    pub fn warning(&mut self, subject: impl Display, message: impl Display, remedy: impl Display) {
        self.add(Grade::Warning, subject, message, Some(remedy.to_string()));
    }

    /// Starting, serving or failing over would not work.
    pub fn error(&mut self, subject: impl Display, message: impl Display, remedy: impl Display) {
        self.add(Grade::Error, subject, message, Some(remedy.to_string()));
    }

    /// A finding that `standfast status` would list too. It is about `master` if it names nothing else.
    pub fn finding(&mut self, master: &str, finding: Finding) {
        let is_grave = GRAVE.iter().any(|kind| finding.is(*kind));
        let level = if is_grave {
            Grade::Error
        } else {
            Grade::Warning
        };
        self.add_finding(level, master, finding);
    }

    /// A node or a voter has turned us away.
    pub fn unusable(&mut self, finding: Finding) {
        self.add_finding(Grade::Error, "", finding);
    }

    fn add_finding(&mut self, level: Grade, master: &str, finding: Finding) {
        let subject = match finding.subject.as_str() {
            "" => master,
            subject => subject,
        };
        let is_known =
            |row: &Row| row.kind.as_ref() == Some(&finding.kind) && row.subject == subject;
        if self.findings.iter().any(is_known) {
            return;
        }
        self.findings.push(Row {
            level,
            subject: subject.to_owned(),
            kind: Some(finding.kind),
            message: finding.message,
            remedy: Some(finding.remedy),
        });
    }

    fn add(
        &mut self,
        level: Grade,
        subject: impl Display,
        message: impl Display,
        remedy: Option<String>,
    ) {
        self.findings.push(Row {
            level,
            kind: None,
            subject: subject.to_string(),
            message: message.to_string(),
            remedy,
        });
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(|row| row.level == Grade::Error)
    }

    pub fn print(&self, json: bool) -> io::Result<()> {
        let mut output = io::stdout().lock();
        if json {
            return writeln!(output, "{}", serde_json::to_string(self)?);
        }
        let subjects = self.findings.iter().map(|row| row.subject.chars().count());
        let width = subjects.max().unwrap_or_default();
        let mut row = |level: &str, subject: &str, text: &str| {
            // Some of the text came from nodes and peers, and must not steer the terminal.
            let row = format!("{level:7}  {subject:width$}  {text}");
            writeln!(output, "{}", row.replace(char::is_control, " "))
        };
        for finding in &self.findings {
            let level = match finding.level {
                Grade::Ok => "ok",
                Grade::Warning => "warning",
                Grade::Error => "ERROR",
            };
            row(level, &finding.subject, &finding.message)?;
            if let Some(remedy) = &finding.remedy {
                row("", "", &format!("-> {remedy}"))?;
            }
        }
        Ok(())
    }
}
