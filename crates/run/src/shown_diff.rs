//! The diff as `show` and the studio print it.

use std::io;

use base::units::counted;
use record::clip;
use sandbox::diff::{Diff, Entry, Form, folded};

/// The patch, and what is shown of it. That is empty if all of it is.
pub fn stored_diffs(diff: &Diff) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (patch, shown) = (diff.stored_patch()?, shown_diff(diff)?);
    Ok(if shown == patch { (patch, Vec::new()) } else { (patch, shown) })
}

/// Each file is cut on its own, so that a large one hides no other.
fn shown_diff(diff: &Diff) -> io::Result<Vec<u8>> {
    let mut shown = Vec::new();
    for entry in folded(diff.files(), |_| false) {
        match entry {
            Entry::Folded { folder, files } => {
                let note = format!("{} of dependencies or build output", counted(files, "file"));
                shown.extend(one_line(folder, &note).bytes());
            }
            Entry::File(file) => match file.form {
                Form::Text | Form::Binary => shown.extend(&*clip(&diff.readable(file)?)),
                Form::TooLarge => shown.extend(one_line(&file.label, "too large").bytes()),
                Form::Unreadable => shown.extend(one_line(&file.label, "unreadable").bytes()),
                Form::Folder => shown.extend(one_line(&file.label, "not looked into").bytes()),
            },
        }
    }
    Ok(shown)
}

fn one_line(label: &str, note: &str) -> String {
    let (quote, path) = label.strip_prefix('"').map_or(("", label), |path| ("\"", path));
    format!("diff --git {quote}a/{path} {quote}b/{path}\n[{note}]\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use sandbox::diff::testing::{added, change, diff};

    #[test]
    fn a_scan_is_spared_binary_hunks_and_nothing_else() {
        let lookalike = b"GIT binary patch\nliteral 1\nkept\n";
        let changes = vec![change("a", None, Some(&[0; 99])), change("b", None, Some(lookalike))];
        let patch = diff(changes).stored_patch().unwrap();
        let scanned = String::from_utf8(record::without_binary_hunks(&patch).into()).unwrap();
        assert!(!scanned.contains("literal 99") && scanned.ends_with("+literal 1\n+kept\n"));
    }

    #[test]
    fn dependencies_are_folded_and_a_large_file_hides_no_other() {
        let large = "x\n".repeat(200_000);
        let mut changes = vec![added("large", &large), added("z", "kept\n")];
        changes.splice(1..1, (0..300).map(|n| added(&format!("node_modules|a/{n}"), "noise\n")));
        let shown = String::from_utf8(shown_diff(&diff(changes)).unwrap()).unwrap();
        assert!(shown.len() < 128 << 10 && shown.ends_with("+kept\n") && !shown.contains("noise"));
        assert!(shown.contains("b/node_modules/\n[300 files of dependencies or build output]\n"));
    }
}
