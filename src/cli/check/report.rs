//! What was found, and how to mend it.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

#[derive(Default, Serialize)]
pub(super) struct Report {
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Error,
}

impl Report {
    pub fn ok(&mut self, subject: impl Display, message: impl Display) {
        self.add(Level::Ok, subject, message, None);
    }

    /// It works, with less margin than it should have.
    pub fn warning(&mut self, subject: impl Display, message: impl Display, remedy: impl Display) {
        self.add(Level::Warning, subject, message, Some(remedy.to_string()));
    }

    /// Starting, serving or failing over would not work.
    pub fn error(&mut self, subject: impl Display, message: impl Display, remedy: impl Display) {
        self.add(Level::Error, subject, message, Some(remedy.to_string()));
    }

    fn add(
        &mut self,
        level: Level,
        subject: impl Display,
        message: impl Display,
        remedy: Option<String>,
    ) {
        self.findings.push(Finding {
            level,
            subject: subject.to_string(),
            message: message.to_string(),
            remedy,
        });
    }

    pub fn has_error(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.level == Level::Error)
    }

    pub fn print(&self, json: bool) -> io::Result<()> {
        let mut output = io::stdout().lock();
        if json {
            return writeln!(output, "{}", serde_json::to_string(self)?);
        }
        let subjects = self
            .findings
            .iter()
            .map(|finding| finding.subject.chars().count());
        let width = subjects.max().unwrap_or_default();
        let mut row = |level: &str, subject: &str, text: &str| {
            // Some of the text came from nodes and peers, and must not steer the terminal.
            let row = format!("{level:7}  {subject:width$}  {text}");
            writeln!(output, "{}", row.replace(char::is_control, " "))
        };
        for finding in &self.findings {
            let level = match finding.level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Error => "ERROR",
            };
            row(level, &finding.subject, &finding.message)?;
            if let Some(remedy) = &finding.remedy {
                row("", "", &format!("-> {remedy}"))?;
            }
        }
        Ok(())
    }
}
