//! A judge's `contents`: whole files, by path, directory or glob.

use indexmap::{IndexMap, IndexSet};

use super::fit;
use super::globs::Globs;
use super::state::JUDGE_ROOM;
use base::secrets::Redactor;
use base::units::counted;
use sandbox::diff::is_text;
use sandbox::{FileError, ListedFile, Sandbox};

/// Far more than a judge has room for, so what is not read could not have been shown.
const MOST_FILES: usize = 2000;
const MOST_BYTES: usize = 16 << 20;

/// A missing file has no text.
pub async fn read_contents(
    sandbox: &Sandbox,
    wanted: &[String],
    redactor: &Redactor,
) -> Result<IndexMap<String, Option<String>>, FileError> {
    let paths = choose(wanted, &sandbox.list_files().await?).map_err(FileError::Refused)?;
    let (mut contents, mut bytes) = (IndexMap::new(), 0);
    for path in &paths {
        if contents.len() == MOST_FILES || bytes > MOST_BYTES {
            let rest = counted(paths.len() - contents.len(), "more file");
            contents.insert("…".into(), Some(format!("[left out: {rest} (no room)]")));
            break;
        }
        let text = match sandbox.read_file(path).await {
            Ok(None) => None,
            Ok(Some(file)) if is_text(path.as_bytes(), &file) => {
                // Masked first, so that no cut leaves half of a secret.
                let masked = redactor.bytes(&file);
                Some(fit::cut(&String::from_utf8_lossy(&masked), 2 * JUDGE_ROOM).into_owned())
            }
            Ok(Some(_)) => Some("[left out: binary]".into()),
            Err(FileError::Refused(why)) => Some(format!("[left out: {why}]")),
            Err(error) => return Err(error),
        };
        bytes += text.as_ref().map_or(0, String::len);
        contents.insert(path.clone(), text);
    }
    Ok(contents)
}

/// The paths that are spelt out come first.
fn choose(wanted: &[String], files: &[ListedFile]) -> Result<IndexSet<String>, String> {
    let (mut paths, mut patterns) = (IndexSet::new(), Vec::new());
    for given in wanted {
        let path = given.strip_prefix("./").unwrap_or(given);
        let folder = format!("{path}/");
        let is_glob = given.starts_with('!')
            || given.ends_with('/')
            || given.contains(['*', '?', '[', ']', '{', '}']);
        if files.iter().any(|file| file.path == path) {
            paths.insert(path.to_owned());
        } else if is_glob {
            patterns.push(given.clone());
        } else if files.iter().any(|file| file.path.starts_with(&folder)) {
            // A bare directory is that one, not each of its name.
            patterns.push(format!("/{path}"));
        } else {
            paths.insert(path.to_owned());
        }
    }
    if patterns.iter().any(|pattern| !pattern.starts_with('!')) {
        let globs = Globs::new(&patterns)?;
        let is_wanted = |file: &&ListedFile| {
            globs.select(&file.path) && file.generated.as_ref().is_none_or(|it| globs.name(it))
        };
        paths.extend(files.iter().filter(is_wanted).map(|file| file.path.clone()));
    }
    Ok(paths)
}
