//! The runner's side of the team server.
