//! Keeps real keys out of sandboxes and out of everything that reeval prints or stores.

mod brokered;
mod forms;
mod host;
mod redact;
mod scrub;

pub use brokered::{Audience, Brokered, Endpoint, PLACEHOLDER_MARK, Place};
pub use forms::Encoding;
pub use host::{Host, HostPattern};
pub use redact::{REDACTED, Redactor, is_secret_name, looks_like_key};
pub use scrub::{Replacements, Scrubber};
