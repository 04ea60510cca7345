//! A connection on which standfast itself asks and waits for the answer.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::descriptors::Descriptor;
use super::stream::Stream;
use crate::config::{Credentials, RenamedCommands, Secret};
use crate::resp::codec::{self, Decoder, Frame};
use crate::resp::{ReplyScanner, view};

/// The largest is `COMMAND`, at about 200 KiB with all of Redis's modules.
const REPLY_BYTES_MAX: usize = 16 * 1024 * 1024;
const READ_BYTES: usize = 4096;

/// Drop it if a question is cancelled before its reply: a late reply would answer the next question.
pub(crate) struct Exchange {
    stream: Stream,
    input: BytesMut,
    renamed: RenamedCommands,
    descriptor: Option<Descriptor>,
}

impl Exchange {
    pub(super) fn new(stream: Stream, renamed: RenamedCommands) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            renamed,
            descriptor: None,
        }
    }

    /// Keeps `descriptor` for as long as the connection is open.
    pub fn counted_by(self, descriptor: Descriptor) -> Self {
        let descriptor = Some(descriptor);
        Self { descriptor, ..self }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn into_parts(self) -> (Stream, Option<Descriptor>) {
        (self.stream, self.descriptor)
    }

    /// Sends the commands in one write, and returns a reply for each.
    pub async fn call(&mut self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        self.send(commands).await?;
        self.replies(commands.len()).await
    }

    /// Like `call`, but renames nothing: an app must not reach a renamed command by its usual name.
    pub async fn relay(&mut self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        self.write(commands).await?;
        self.replies(commands.len()).await
    }

    pub async fn ask(&mut self, command: Bytes) -> io::Result<Bytes> {
        self.send(&[command]).await?;
        self.reply().await
    }

    /// Sends one command, and decodes its reply. An error reply is a frame like any other.
    pub async fn request(&mut self, words: &[&str]) -> io::Result<Frame> {
        self.send(&[codec::command(words)]).await?;
        self.frame().await
    }

    /// Tries each login until one works. If none does, that is a `PermissionDenied` error.
    /// `explain` turns an error reply into a reason that is safe to show, or `None` to go on anyway.
    pub async fn log_in(
        &mut self,
        logins: &[Credentials],
        explain: fn(&str, &Secret) -> Option<String>,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        for Credentials { username, password } in logins {
            let words = [Some("AUTH"), username.as_deref(), Some(password.expose())];
            let words: Vec<&str> = words.into_iter().flatten().collect();
            match self.request(&words).await? {
                Frame::Error(error) if let Some(reason) = explain(&error, password) => {
                    outcome = Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
                }
                _ => return Ok(()),
            }
        }
        outcome
    }

    pub async fn send(&mut self, commands: &[Bytes]) -> io::Result<()> {
        let renamed = commands.iter().map(|command| self.renamed.apply(command));
        self.write(&renamed.collect::<Vec<_>>()).await
    }

    /// The next reply as it arrived. Cancel safe.
    pub async fn reply(&mut self) -> io::Result<Bytes> {
        let mut scanner = ReplyScanner::default();
        loop {
            if let Some(length) = scanner.scan(&self.input).map_err(io::Error::other)? {
                let reply = self.input.split_to(length).freeze();
                let concealed = self
                    .renamed
                    .conceal(&reply[1..])
                    .filter(|_| view::is_error(&reply));
                return Ok(concealed.map_or(reply, |error| codec::error(&error)));
            }
            if self.input.len() > REPLY_BYTES_MAX {
                return Err(io::Error::other("the reply is too large"));
            }
            self.fill().await?;
        }
    }

    /// The next reply, decoded from RESP2. Cancel safe.
    pub async fn frame(&mut self) -> io::Result<Frame> {
        let mut decoder = Decoder::default();
        loop {
            match decoder.next(&mut self.input).map_err(io::Error::other)? {
                Some(Frame::Error(error)) => {
                    let concealed = self.renamed.conceal(error.as_bytes());
                    return Ok(Frame::Error(concealed.map_or(error, Into::into)));
                }
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    async fn replies(&mut self, count: usize) -> io::Result<Vec<Bytes>> {
        let mut replies = Vec::with_capacity(count);
        for _ in 0..count {
            replies.push(self.reply().await?);
        }
        Ok(replies)
    }

    async fn write(&mut self, commands: &[Bytes]) -> io::Result<()> {
        self.stream.write_all(&commands.concat()).await?;
        self.stream.flush().await
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.input.reserve(READ_BYTES);
        if self.stream.read_buf(&mut self.input).await? == 0 {
            let cause = "the other end closed the connection";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        Ok(())
    }
}
