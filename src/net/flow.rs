//! Has the kernel end an outgoing connection that leads nowhere, as when a firewall has forgotten it.
//!
//! The far end's kernel acknowledges data and keepalive probes whatever Redis is doing. So this
//! covers a connection that is blocked or subscribed, and spares one to a frozen or busy node.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// How long data or probes may go unacknowledged.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(2))
    .with_interval(Duration::from_secs(1))
    .with_retries(3);

pub(super) fn watch(stream: &impl AsFd) -> io::Result<()> {
    SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE)?;
    set_patient(stream, false)
}

/// Linux counts the time in which the far end's window is closed as silence, although its probes
/// are answered. A patient connection has no limit on that, nor on unacknowledged data.
pub(super) fn set_patient(stream: &impl AsFd, is_patient: bool) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => {
            SockRef::from(stream).set_tcp_user_timeout((!is_patient).then_some(SILENCE_MAX))
        }
        _ => {
            let _ = (stream, is_patient, SILENCE_MAX);
            Ok(())
        }
    }
}
