//! `reeval server leases`.

use super::{moment, print_table};
use crate::cli::{Context, Outcome, exit, print};
use server::team::leases::log;
use server::team::leases::log::Line;
use server::team::{Database, keys};

const EXAMPLES: &str = "\
Examples:
  reeval server leases                    The newest 100 lines
  reeval server leases --member ana --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only this member's lines
    #[arg(long, value_name = "NAME", value_parser = keys::member_name)]
    member: Option<String>,
    /// How many of the newest lines to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, db: &Database, cx: &Context) -> Outcome {
    let lines = db.read(|db| log::read(db, args.member.as_deref(), args.limit))?;
    if args.json {
        print(&format!("{:#}\n", serde_json::json!(lines)));
    } else if lines.is_empty() {
        print("No leases.\n");
    } else {
        let head = ["When", "Member", "Run", "Harness", "Credential", "Event"];
        print_table(head, lines.into_iter().map(row).collect(), cx);
    }
    Ok(exit::OK)
}

fn row(line: Line) -> [String; 6] {
    let Line { at, event, member, project, run, harness, credential, reason, .. } = line;
    let run = project.zip(run).map(|(project, run)| format!("{project}/{run}"));
    let [run, credential] = [run, credential].map(|text| text.unwrap_or_else(|| "—".into()));
    let event = reason.map_or(event.name().into(), |why| format!("{}: {why}", event.name()));
    [moment(at.as_millisecond()), member, run, harness, credential, event]
}
