//! `reeval server keys`.

use jiff::Timestamp;

use super::{moment, print_table};
use crate::cli::{Context, Outcome, exit, print};
use base::errors::Problem;
use record::report::write_err;
use server::team::{Database, keys};

const CREATE_EXAMPLES: &str = "\
Examples:
  reeval server keys create ana
  reeval server keys create ci | gh secret set REEVAL_API_KEY";

const LIST_EXAMPLES: &str = "\
Examples:
  reeval server keys list --data /var/lib/reeval";

const REVOKE_EXAMPLES: &str = "\
Examples:
  reeval server keys revoke key_3f9a61c07e   One key
  reeval server keys revoke ana              Every key of a member";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key for a member, and print it once
    #[command(after_help = CREATE_EXAMPLES)]
    Create {
        /// A person or a CI system; one member may have several keys
        #[arg(value_parser = keys::member_name)]
        member: String,
    },
    /// List every key, by its id
    #[command(after_help = LIST_EXAMPLES)]
    List,
    /// Revoke a key, which also ends its sessions and its requests in flight
    #[command(after_help = REVOKE_EXAMPLES)]
    Revoke {
        /// A key's id, or a member
        #[arg(value_name = "ID_OR_MEMBER")]
        which: String,
    },
}

pub fn run(command: Command, db: &Database, cx: &Context) -> Outcome {
    match command {
        Command::Create { member } => create(&member, db),
        Command::List => list(db, cx),
        Command::Revoke { which } => revoke(&which.trim().to_lowercase(), db),
    }
}

/// Only the key goes to stdout, so that it can be piped.
fn create(member: &str, db: &Database) -> Outcome {
    let (id, key) = db.write(|db| keys::create(db, member, Timestamp::now().as_millisecond()))?;
    write_err(&format!(
        "Made {id} for {member}. Sign in with it, or set it as REEVAL_API_KEY. It is shown only once:\n"
    ));
    print(&format!("{key}\n"));
    Ok(exit::OK)
}

fn list(db: &Database, cx: &Context) -> Outcome {
    let row = |key: keys::Key| {
        let state = key.revoked_at.map_or("active".into(), |at| format!("revoked {}", moment(at)));
        [key.owner.key, key.owner.name, moment(key.created_at), state]
    };
    let rows: Vec<_> = db.read(keys::list)?.into_iter().map(row).collect();
    match rows.is_empty() {
        true => print("No keys. Make one with `reeval server keys create <member>`.\n"),
        false => print_table(["Id", "Member", "Made", "State"], rows, cx),
    }
    Ok(exit::OK)
}

fn revoke(which: &str, db: &Database) -> Outcome {
    let mut named = db.read(keys::list)?;
    named.retain(|key| key.owner.key == which || key.owner.name == which);
    if named.is_empty() {
        // It is not repeated, since it may be a key that was pasted by mistake.
        let why = "no key has that id or member. `reeval server keys list` shows both.";
        return Err(Problem::new(why).into());
    }
    let now = Timestamp::now().as_millisecond();
    db.write(|db| named.iter().try_for_each(|key| keys::revoke(db, &key.owner.key, now)))?;
    for keys::Key { owner, revoked_at, .. } in named {
        let when = if revoked_at.is_some() { "was already" } else { "is now" };
        print(&format!("{} of {} {when} revoked.\n", owner.key, owner.name));
    }
    Ok(exit::OK)
}
