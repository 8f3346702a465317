//! The model providers' wire formats, answered and observed at the gateway.
