//! The socket to a Python process. Each frame is four bytes of length, then that much JSON.

use std::{
    io::{self, IoSlice},
    os::fd::{AsRawFd, OwnedFd},
};

use futures_util::StreamExt;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::Serialize;
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::UnixStream,
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::protocol::Message;

/// The process numbers its messages, and an answer repeats the number.
pub type Number = u64;

pub struct Channel(FramedRead<UnixStream, LengthDelimitedCodec>);

impl Channel {
    /// Our end, and the other. The other blocks, as Python expects.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let frames = FramedRead::with_capacity(UnixStream::from_std(ours)?, LengthDelimitedCodec::new(), 1024);
        Ok((Self(frames), theirs.into()))
    }

    pub fn accept_frames_up_to(&mut self, bytes: usize) {
        self.0.decoder_mut().set_max_frame_length(bytes);
    }

    /// None once the process has closed its end. Nothing is lost if this is dropped.
    pub async fn receive(&mut self) -> io::Result<Option<(Number, Message)>> {
        match self.0.next().await {
            Some(Ok(frame)) => Ok(Some(serde_json::from_slice(&frame)?)),
            Some(Err(error)) if error.kind() != io::ErrorKind::ConnectionReset => Err(error),
            _ => Ok(None),
        }
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.0.get_mut().write_all(&frame).await
    }

    /// Sends the one byte by which a parent learns that it is asked something.
    pub async fn knock(&mut self, descriptors: &[OwnedFd]) -> io::Result<()> {
        let stream = self.0.get_ref();
        let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let send = || {
            let rights = (!numbers.is_empty()).then_some(ControlMessage::ScmRights(&numbers));
            let byte = [IoSlice::new(&[0])];
            Ok(sendmsg::<()>(stream.as_raw_fd(), &byte, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?)
        };
        stream.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// For a process that owes no message.
    pub fn is_closed(&self) -> bool {
        !self.0.get_ref().try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}
