//! `reeval egress`: the hosts that a run contacted or was refused.

use super::stored::{find, json};
use super::{Context, Outcome, exit};
use base::errors::Problem;
use record::report;
use record::report::{Suggestion, Traffic};

const EXAMPLES: &str = "\
Examples:
  reeval egress               Each eval's hosts in the latest run, with their phase
  reeval egress --suggest     The tightest allowlist for it, ready to paste";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// latest, latest~N, a run id or its start, a commit, or a record's file
    #[arg(default_value = "latest")]
    run: String,
    /// Print the tightest allowlist that covers the passing attempts
    #[arg(long)]
    suggest: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let (_, stored) = find(&args.run, "egress", cx).await?;
    let (run, color) = (&stored.run, report::has_color(&cx.env));
    if !args.suggest {
        let traffic = Traffic::of(run);
        super::print(&if args.json { json(&traffic) } else { traffic.text(color) });
        return Ok(exit::OK);
    }
    let suggestion = Suggestion::of(run).ok_or_else(|| {
        Problem::new(format!(
            "run {} has no passing attempt with a record of its traffic. \
             Get the evals to pass under egress: 'proxy' in docker(), then ask again.",
            run.run_id
        ))
    })?;
    report::warn(&suggestion.warnings);
    super::print(&if args.json { json(&suggestion) } else { suggestion.text(color) });
    Ok(exit::OK)
}
