//! The secret broker and redaction.
