//! `reeval completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Context, Outcome, exit};

const EXAMPLES: &str = "\
Examples:
  source <(reeval completions bash)
  reeval completions zsh > \"${fpath[1]}/_reeval\"
  reeval completions fish > ~/.config/fish/completions/reeval.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    shell: Shell,
}

pub async fn run(args: Args, _cx: &Context) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "reeval", &mut script);
    super::print(&String::from_utf8_lossy(&script));
    Ok(exit::OK)
}
