//! A child process that cannot outlive its test.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::NamedTempFile;

use super::{eventually, wait_for};

const LOG_LINES_SHOWN: usize = 80;

pub struct Process {
    name: String,
    command: Command,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Standard output and error both go to the log.
    pub fn spawn(name: impl Into<String>, command: Command) -> Self {
        Self::spawn_with_input(name, command, Stdio::null())
    }

    pub fn spawn_with_input(name: impl Into<String>, mut command: Command, input: Stdio) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        command.stdin(input);
        command.stdout(log.as_file().try_clone().unwrap());
        command.stderr(log.as_file().try_clone().unwrap());
        Self {
            name: name.into(),
            child: start(&mut command),
            command,
            log,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// SIGKILL. Does nothing to a process that has already ended.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Returns once the process has really stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Kills the process if it runs, and starts the same command again. The log carries on.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = start(&mut self.command);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let what = format!("{} exits", self.name);
        wait_for(&what, || self.child.try_wait().unwrap())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        let what = format!("{} logs {text:?}", self.name);
        eventually(&what, || self.log().contains(text));
    }

    /// Polls until `ready`, but fails at once if the process ends.
    #[track_caller]
    pub fn wait_until_ready(&mut self, mut ready: impl FnMut() -> bool) {
        eventually(&format!("{} is ready", self.name), || {
            assert!(self.is_running(), "{} ended while starting", self.name);
            ready()
        });
    }

    /// Resident memory, from `/proc`.
    pub fn resident_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS:"));
        let kibibytes = line.and_then(|line| line.split_whitespace().nth(1));
        kibibytes.unwrap().parse::<usize>().unwrap() * 1024
    }
}

fn start(command: &mut Command) -> Child {
    let child = command.spawn();
    child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("---- {} ----\n{}", self.name, tail.join("\n"));
        }
    }
}
