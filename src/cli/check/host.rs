//! The files and ports that the configuration needs on this host.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use humantime::format_duration;
use rustix::fs::{Access, access};

use super::checklist::Checklist;
use crate::config::{Config, Listen, MasterConfig, Role, SocketMode};
use crate::findings::Validity;
use crate::net::{Connector, Listener, ServerCertificates};

pub(super) fn check_files(config: &Config, warnings: &[String], report: &mut Checklist) {
    for master in &config.masters {
        report.ok("config", summary(master));
    }
    for warning in warnings {
        report.warning("config", warning, "Make sure that you can do without it.");
    }
    if let Err(error) = load_certificates(config) {
        let remedy = "Give PEM files that this user can read.";
        report.error("certificates", error, remedy);
    }
    for master in &config.masters {
        for path in config.certificate_files(master) {
            if let Some(validity) = Validity::of_file(path)
                && let Some(expiry) = validity.finding(path.display(), SystemTime::now())
            {
                report.finding(&master.name, expiry);
            }
        }
    }
    if config.sentinel.role == Role::Voter
        && let Err(error) = can_write_in(&config.state_dir)
    {
        let message = format!("cannot write in {}: {error}", config.state_dir.display());
        let remedy = "A voter must save its votes: give it a directory of its own.";
        report.error("state_dir", message, remedy);
    }
    let masters = config.masters.iter();
    let scripts = masters.flat_map(|master| [&master.notification_script, &master.reconfig_script]);
    for script in scripts.flatten() {
        if let Err(error) = access(script, Access::EXEC_OK) {
            let message = format!("cannot run {}: {error}", script.display());
            let remedy = "Correct the path, or make the file executable.";
            report.error("script", message, remedy);
        }
    }
}

fn summary(master: &MasterConfig) -> String {
    let nodes: Vec<String> = master.nodes.iter().map(ToString::to_string).collect();
    format!(
        "{} on {}, nodes {}, quorum {}, down_after {}",
        master.name,
        master.listen,
        nodes.join(" "),
        master.quorum,
        format_duration(master.down_after),
    )
}

fn load_certificates(config: &Config) -> io::Result<()> {
    if let Some(tls) = &config.sentinel.tls {
        Connector::new(Some(&tls.client))?;
        ServerCertificates::load(&tls.server)?;
    }
    for master in &config.masters {
        Connector::new(master.tls.as_ref())?;
        if let Some(tls) = &master.listen_tls {
            ServerCertificates::load(tls)?;
        }
    }
    Ok(())
}

/// A directory that is missing will be created, so its nearest ancestor decides.
fn can_write_in(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    match directory.ancestors().find(|ancestor| ancestor.exists()) {
        Some(nearest) if nearest.is_dir() => Ok(access(nearest, Access::WRITE_OK)?),
        _ => Err(io::ErrorKind::NotADirectory.into()),
    }
}

/// Only for a proxy that is not running, whose ports should all be free.
pub(super) fn check_listeners(config: &Config, report: &mut Checklist) {
    let own = [&Listen::Tcp(config.sentinel.listen), &config.admin.listen];
    let apps = config.masters.iter().flat_map(MasterConfig::listeners);
    let bind = |listen| Listener::bind(listen, SocketMode::OWNER_AND_GROUP).err();
    let further =
        (config.sentinel.also_listen.iter()).filter_map(|it| Listener::bind_beside(*it).err());
    for error in own.into_iter().chain(apps).filter_map(bind).chain(further) {
        let remedy = "Choose another address, or stop what is using this one.";
        report.error("listen", error, remedy);
    }
}
