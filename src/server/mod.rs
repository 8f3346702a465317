//! The studio: its data, and the server that offers it.
