//! The studio: its data, and the server that offers it.
//!
//! The page asks for the same paths whether it is served live or built as a static site. `routes`
//! knows nothing of who may ask: that is the `Guard`'s job, which wraps it.

mod guard;
mod library;
mod listing;
mod routes;
mod site;
mod trend;
mod views;

pub use guard::Guard;
pub use library::{Library, Scope};
pub use routes::routes;
pub use site::build;
