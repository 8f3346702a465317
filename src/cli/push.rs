//! `reeval push`.

use super::{Context, Outcome};
use crate::errors::Problem;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _cx: &Context) -> Outcome {
    Err(Problem::new("the command \"push\" is not built.").into())
}
