//! The model's side of an attempt: who serves it, what it costs, and the stand-ins for it.

mod conversation;
mod failure;
mod ledger;
mod meter;
mod player;
mod provider;
pub mod redirects;
mod router;
mod script;
mod tap;
mod tape;
pub mod tools;
mod wire;

pub use conversation::Standing;
pub use failure::Failure;
pub use ledger::{Ledger, Stop, Terms, TurnAccount};
pub use meter::{Meter, OverLimit, Price, Prices};
pub use player::SCRIPTED_USAGE;
pub use provider::{Provider, providers};
pub use router::{Router, RouterChoice, RouterKind};
pub use script::{Script, Step, check_paths};
pub use tap::{Playback, Source, Tap};
pub use tape::{Folders, Tape};
pub use wire::{ModelCall, Wire};
