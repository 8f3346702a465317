//! `reeval record`: copies runs to the project's history.

use super::stored::{Archive, broke};
use super::{Context, Outcome, exit};
use base::errors::Problem;
use base::host_files::relative_to;
use base::secrets::Redactor;
use record::report::printable;
use record::{Artifacts, Status, Stored};

const EXAMPLES: &str = "\
Examples:
  reeval record                           Copy the latest run to evals/.history, to commit it
  reeval record --artifacts failures      Keep only the failed attempts' transcripts and diffs";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Each is latest, latest~N, a run id or its start, a commit, or a record's file
    #[arg(value_name = "RUN", default_value = "latest")]
    runs: Vec<String>,
    /// Whose files to keep [default: the config's history.artifacts, else all]
    #[arg(long, value_name = "WHICH")]
    artifacts: Option<Artifacts>,
    /// Copy a run that was interrupted, or stopped by its budget
    #[arg(long)]
    allow_incomplete: bool,
    /// Copy it even if it holds what looks like a secret
    #[arg(long)]
    skip_secret_scan: bool,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let archive = Archive::open("record", cx).await?;
    let artifacts = args.artifacts.unwrap_or(archive.storage.history.artifacts);
    let redactor = Redactor::new([], &archive.env);
    let mut runs: Vec<Stored> =
        args.runs.iter().map(|run| archive.find(run, cx)).collect::<Result<_, _>>()?;
    let mut problems = Vec::new();
    for stored in &mut runs {
        let id = stored.run.run_id.clone();
        if stored.run.status != Status::Complete && !args.allow_incomplete {
            problems.push(Problem::new(format!(
                "run {id} is not complete. Finish it with `reeval run --resume {id}`, or pass --allow-incomplete."
            )));
        } else if !args.skip_secret_scan {
            problems.extend(stored.scan(&redactor, artifacts).into_iter().map(|file| {
                Problem::new(format!("run {id}: {file} holds what looks like a secret. If it is none, pass --skip-secret-scan."))
            }));
        }
    }
    if !problems.is_empty() {
        return Err(problems.into());
    }
    for stored in &runs {
        let copy = stored.record(archive.store.history(), artifacts).map_err(broke)?;
        super::print(&format!(
            "recorded in {}\n",
            printable(&relative_to(archive.store.root(), &copy))
        ));
    }
    Ok(exit::OK)
}
