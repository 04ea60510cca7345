//! What an operator should mend, and how. `status`, `check`, the page, the log and the metrics all
//! take their words from here, so that they agree.

pub(crate) mod apps;
pub(crate) mod cache;
mod certificates;
mod complaint;
mod finding;
pub(crate) mod nodes;
pub(crate) mod rights;
pub(crate) mod units;
pub(crate) mod writes;

pub(crate) use certificates::Validity;
pub(crate) use complaint::{Complaint, UNPROVEN};
pub(crate) use finding::{Finding, Kind, Level, shell_word};
