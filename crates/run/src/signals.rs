//! Ctrl-C and SIGTERM. They are handled here because the event loop may be blocked.

use std::io;

use futures_util::stream::{BoxStream, StreamExt, poll_fn, select};
use serde::de::IgnoredAny;

use crate::calls::HostCall;
use crate::host::Host;
use base::errors::InfraError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

impl Signal {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Interrupt => 130,
            Self::Terminate => 143,
        }
    }
}

pub struct Signals(pub BoxStream<'static, Signal>);

impl Signals {
    pub async fn of_process(host: &Host) -> Result<Self, InfraError> {
        // Or Node's own handler raises each signal again for ever.
        host.call::<IgnoredAny>(HostCall::HoldSignals).await.map_err(InfraError::permanent)?;
        Self::listen()
            .map_err(|error| InfraError::permanent(format!("can't listen for signals: {error}")))
    }

    fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        let (mut interrupt, mut terminate) = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        #[cfg(windows)]
        let (mut interrupt, mut terminate) =
            (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
        let interrupts = poll_fn(move |cx| interrupt.poll_recv(cx)).map(|()| Signal::Interrupt);
        let terminations = poll_fn(move |cx| terminate.poll_recv(cx)).map(|()| Signal::Terminate);
        Ok(Self(select(interrupts, terminations).boxed()))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.next().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }
}
