//! The egress gateway: a sandbox's only way out.
