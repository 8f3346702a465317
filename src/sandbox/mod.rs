//! Sandboxes: each driver starts the guest and returns its stream.
