//! The wire protocol between the host and the guest.
