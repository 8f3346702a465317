//! `reeval server credentials`. No message repeats an argument that may be a pasted secret.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use jiff::Timestamp;
use regex::Regex;

use super::{moment, print_table};
use crate::cli::{Context, Outcome, exit, print};
use base::errors::Problem;
use base::host::HostPattern;
use record::report::write_err;
use server::team::{Credential, Database, Folder, Vault};

const LONGEST: usize = 8192;

const SET_EXAMPLES: &str = "\
Examples:
  reeval server credentials set ANTHROPIC_API_KEY              Ask for the value, or read stdin
  reeval server credentials set OPENAI_API_KEY --from-env      Take it from that variable
  reeval server credentials set ACME_KEY --host api.acme.test  A provider that reeval does not know";

const LIST_EXAMPLES: &str = "\
Examples:
  reeval server credentials list --data /var/lib/reeval";

const REMOVE_EXAMPLES: &str = "\
Examples:
  reeval server credentials remove ANTHROPIC_API_KEY";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store or replace a credential, read from stdin or a variable
    Set(SetArgs),
    /// List the credentials, without their values
    #[command(after_help = LIST_EXAMPLES)]
    List,
    /// Delete a credential
    #[command(after_help = REMOVE_EXAMPLES)]
    Remove { name: String },
}

#[derive(clap::Args)]
#[command(after_help = SET_EXAMPLES)]
pub struct SetArgs {
    /// The variable that an agent reads it from, such as ANTHROPIC_API_KEY
    name: String,
    #[arg(hide = true)]
    value: Vec<String>,
    /// Take the value from the variable of that name
    #[arg(long)]
    from_env: bool,
    /// A host that it may be sent to; repeatable [default: the provider's]
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<HostPattern>,
    /// Where the key that encrypts credentials is, from now on
    #[arg(long, value_name = "FILE")]
    vault_key: Option<PathBuf>,
}

pub fn run(command: Command, folder: &Folder, db: &Database, cx: &Context) -> Outcome {
    match command {
        Command::Set(args) => set(args, folder, db, cx),
        Command::List => list(&Vault::of(folder), db, cx),
        Command::Remove { name } => remove(&name, &Vault::of(folder), db),
    }
}

fn set(args: SetArgs, folder: &Folder, db: &Database, cx: &Context) -> Outcome {
    if !args.value.is_empty() || args.name.contains('=') {
        let why = "a value is never taken as an argument, which others on this machine can read.";
        return Err(Problem::new(format!("{why} Pipe it to stdin, or use --from-env.")).into());
    }
    let name = checked_name(&args.name)?;
    let usual = || agents::usual_hosts(name).into_iter().flat_map(|host| host.parse()).collect();
    let hosts: Vec<HostPattern> = if args.hosts.is_empty() { usual() } else { args.hosts };
    if hosts.is_empty() {
        let why = format!("reeval knows no provider that takes {name}.");
        return Err(Problem::new(format!("{why} Check the name, or give its --host.")).into());
    }
    let vault = super::vault(folder, db, args.vault_key.as_deref(), cx)?;
    let text = match args.from_env {
        true => (cx.env.get(name).map(Into::into))
            .ok_or_else(|| Problem::new(format!("--from-env: {name} is not set, or is blank.")))?,
        false => from_stdin(name)
            .map_err(|error| Problem::new(format!("can't read the value from stdin: {error}.")))?,
    };
    let value = cleaned(&text, name).map_err(|why| Problem::new(format!("the value {why}.")))?;
    let shown: Vec<String> = hosts.iter().cloned().map(String::from).collect();
    let credential = Credential { value: value.into(), hosts };
    vault
        .set(db, name, &credential, Timestamp::now().as_millisecond())
        .map_err(|error| Problem::new(error.to_string()))?;
    print(&format!("Stored {name}. It is sent only to {}.\n", shown.join(", ")));
    Ok(exit::OK)
}

fn checked_name(name: &str) -> Result<&str, Problem> {
    let is_valid = name.len() <= 100
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let rule = "name a credential by its variable, in capitals, such as ANTHROPIC_API_KEY.";
    (is_valid && !name.is_empty()).then_some(name).ok_or_else(|| Problem::new(rule))
}

fn from_stdin(name: &str) -> io::Result<String> {
    if !io::stdin().is_terminal() {
        return io::read_to_string(io::stdin().take(2 * LONGEST as u64));
    }
    write_err(&format!("Value of {name} (not shown): "));
    console::Term::stderr().read_secure_line()
}

/// It goes into a header as it is, so whatever came with it from a file is dropped or refused.
fn cleaned<'a>(text: &'a str, name: &str) -> Result<&'a str, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let assignment = format!(r"(?i-u)^(?:export +)?{name} *[=:] *");
    let text = pattern(&assignment).find(text).map_or(text, |start| &text[start.end()..]);
    let unquoted = ['"', '\''].iter().find_map(|it| text.strip_prefix(*it)?.strip_suffix(*it));
    let value = unquoted.unwrap_or(text);
    let mistakes = [
        ("^$", "is empty. Pipe it to stdin, or use --from-env"),
        ("[^!-~]", "has a space, a second line or a character outside ASCII. Give only the key"),
        ("^[A-Z0-9]+_[A-Z0-9_]+=[^=]", "starts with another variable's name. Give only the key"),
        (r#"^["'`<]|["'`>,;]$"#, "has a stray quote, bracket or separator. Give only the key"),
        (r"^\$\{?[A-Z0-9_]+\}?$", "is a variable that no shell has expanded. Use --from-env"),
        (r"\.{3}|\*{3}", "is masked, as a provider's console shows it. Give the whole key"),
    ];
    match mistakes.iter().find(|(mistake, _)| pattern(mistake).is_match(value)) {
        Some((_, why)) => Err((*why).into()),
        None if value.len() > LONGEST => Err(format!("is longer than {LONGEST} bytes")),
        None => Ok(value),
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("it is fixed, but for a name that has been checked")
}

fn list(vault: &Vault, db: &Database, cx: &Context) -> Outcome {
    let rows = vault.list(db)?.into_iter().map(|it| [it.name, moment(it.set_at), it.hosts]);
    let rows: Vec<_> = rows.collect();
    match rows.is_empty() {
        true => print("No credentials. Store one with `reeval server credentials set <name>`.\n"),
        false => print_table(["Name", "Set", "Sent only to"], rows, cx),
    }
    if let Err(why) = vault.check(db) {
        record::report::warn(&[why.to_string()]);
    }
    Ok(exit::OK)
}

fn remove(name: &str, vault: &Vault, db: &Database) -> Outcome {
    if !vault.remove(db, checked_name(name)?)? {
        let why = format!("there is no credential {name}. See `reeval server credentials list`.");
        return Err(Problem::new(why).into());
    }
    print(&format!("Removed {name}.\n"));
    Ok(exit::OK)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_value_that_cannot_be_the_key_is_refused_with_its_cause() {
        for (text, cause) in [
            ("OTHER_KEY=sk-1", "another variable"),
            ("\"sk-1", "stray"),
            ("\"sk-1\",", "stray"),
            ("THE_KEY=sk-1;", "stray"),
            ("`sk-1`", "stray"),
            ("<sk-1>", "stray"),
            ("${THE_KEY}", "expanded"),
            ("sk-ant-R2D...igAA", "masked"),
            ("sk-****igAA", "masked"),
            ("Bearer sk-1", "a space"),
            ("“sk-1”", "outside ASCII"),
            ("THE_KEY=\"\"", "empty"),
        ] {
            assert!(cleaned(text, "THE_KEY").is_err_and(|why| why.contains(cause)), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_value_is_the_same_however_it_was_saved(
            value in r"([a-zA-Z0-9_/+-]{1,20}\.?){1,3}={0,2}",
            start in "\u{feff}? ?((export )?(THE_KEY|the_key)(=| = |: ))?",
            quote in "[\"']?",
            end in " ?(\r?\n){0,2}",
        ) {
            let text = format!("{start}{quote}{value}{quote}{end}");
            prop_assert_eq!(cleaned(&text, "THE_KEY"), Ok(value.as_str()));
            let twice = format!("{text}\n{text}");
            prop_assert!(cleaned(&twice, "THE_KEY").is_err());
        }
    }
}
