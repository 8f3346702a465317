//! `.gitignore` files.
//!
//! The `ignore` crate's own walker would open a `.gitignore` that the agent has made a FIFO or a
//! link to `/dev/zero`, so only its matcher is used.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::store;

pub const GITIGNORE: &str = ".gitignore";
const GITIGNORE_LIMIT: u64 = 1 << 20;

/// By the folder that holds them. Every path is from the workspace's root.
#[derive(Default)]
pub struct Rules(HashMap<OsString, Gitignore>);

impl Rules {
    /// Reads the folder's `.gitignore`, unless it has been read.
    pub fn read(&mut self, root: &Path, folder: &Path) {
        if !self.0.contains_key(folder.as_os_str()) {
            let file = root.join(folder).join(GITIGNORE);
            let bytes = store::read_file(&file, GITIGNORE_LIMIT);
            self.set(folder, &bytes.unwrap_or_default());
        }
    }

    pub fn set(&mut self, folder: &Path, gitignore: &[u8]) {
        let mut builder = GitignoreBuilder::new(folder);
        for line in String::from_utf8_lossy(gitignore).trim_start_matches('\u{feff}').lines() {
            // Git too passes over a line that it cannot read.
            let _ = builder.add_line(None, line);
        }
        self.0.insert(folder.into(), builder.build().unwrap_or_else(|_| Gitignore::empty()));
    }

    /// The innermost rule that matches decides. Whether a folder above is ignored is not asked.
    pub fn ignore(&self, path: &Path, is_dir: bool) -> bool {
        (path.ancestors().skip(1).filter_map(|folder| self.0.get(folder.as_os_str())))
            .map(|rules| rules.matched(path, is_dir))
            .find(|matched| !matched.is_none())
            .is_some_and(|matched| matched.is_ignore())
    }
}
