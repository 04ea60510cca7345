//! Messages between two processes of one host, with descriptors attached.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Linux passes at most 253 with one message.
const DESCRIPTORS_PER_CALL: usize = 250;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_PER_CALL));

/// Every call blocks. A message is its length, MessagePack with the fields' names, and then one byte
/// for each batch of descriptors.
pub(crate) struct Channel(UnixStream);

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl Channel {
    /// No later read or write waits for longer.
    pub fn set_patience(&mut self, patience: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(patience))?;
        self.0.set_write_timeout(Some(patience))
    }

    pub fn send(&mut self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body =
            rmp_serde::to_vec_named(&(descriptors.len(), message)).map_err(io::Error::other)?;
        self.0.write_all(&(body.len() as u64).to_be_bytes())?;
        self.0.write_all(&body)?;
        for batch in descriptors.chunks(DESCRIPTORS_PER_CALL) {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(batch));
            let mut send = || {
                sendmsg(
                    &self.0,
                    &[IoSlice::new(b"+")],
                    &mut control,
                    SendFlags::empty(),
                )
            };
            rustix::io::retry_on_intr(&mut send)?;
        }
        Ok(())
    }

    pub fn receive<Message: DeserializeOwned>(&mut self) -> io::Result<(Message, Vec<OwnedFd>)> {
        let (mut length, mut body) = ([0; 8], Vec::new());
        self.0.read_exact(&mut length)?;
        (&self.0)
            .take(u64::from_be_bytes(length))
            .read_to_end(&mut body)?;
        // The decoder's own message may quote what it has found, which may be a password.
        let unreadable = |_| io::Error::new(io::ErrorKind::InvalidData, "a message cannot be read");
        let (count, message): (usize, _) = rmp_serde::from_slice(&body).map_err(unreadable)?;
        let mut descriptors = Vec::new();
        while descriptors.len() < count {
            self.receive_batch(&mut descriptors)?;
        }
        Ok((message, descriptors))
    }

    fn receive_batch(&mut self, descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
        let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut byte)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        };
        let received = rustix::io::retry_on_intr(receive)?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other(
                "the limit on open files leaves no room for every socket",
            ));
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(batch) = message {
                descriptors.extend(batch);
            }
        }
        Ok(())
    }
}
