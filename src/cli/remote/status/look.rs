//! What a proxy says when it is asked for its status.

use crate::cli::remote::target::Remote;
use crate::cli::remote::{Failure, keep_master};
use crate::config::Address;
use crate::findings::Finding;
use crate::status::{MasterStatus, Status, concerns};

pub(super) struct Look {
    pub asked: Address,
    pub status: Status,
}

impl Look {
    /// At one master, or at all of them.
    pub async fn take(remote: &mut Remote, master: Option<&str>) -> Result<Self, Failure> {
        let mut status = remote.status().await?;
        keep_master(&mut status, master)?;
        let asked = remote.address.clone();
        Ok(Self { asked, status })
    }
}

pub(super) fn first_problem(master: &MasterStatus) -> Option<Finding> {
    concerns(master).into_iter().find(Finding::is_problem)
}
