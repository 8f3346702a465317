//! Carries a workspace's changes to another sandbox that has the same baseline.

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use reeval_guest::changes::{Body, CONTENT_LIMIT, Change, Edit, Mode, Name};
use reeval_guest::framing;
use reeval_guest::protocol::Request;

use super::link::SMALL;
use super::{FileChange, FileError, Sandbox};

/// The changes that a diff sees, with their bytes. As in git, a mode says only whether a file is a
/// program or a link, and an empty folder is no change.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Export {
    /// Sorted by path.
    pub files: Vec<ExportedFile>,
    /// Folders that tools fill, each with its slash, of which nothing is here: a diff does not look
    /// into them, or they did not fit.
    pub left_out: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ExportedFile {
    pub path: Name,
    /// A link's bytes are its target. `None` if it was deleted.
    pub new: Option<(Mode, Bytes)>,
}

impl Sandbox {
    /// Refused as a diff is, and if a change outside the folders that tools fill cannot be carried.
    pub async fn export(&self) -> Result<Export, FileError> {
        let changes = self.changes(&Request::Export).await?.files;
        let mut left_out = BTreeSet::new();
        for Change { path, new, generated, .. } in changes.iter().map(|file| &file.change) {
            let why = match new.map(|side| side.body) {
                None | Some(Body::Sent(_)) => continue,
                Some(Body::Folder) => {
                    left_out.insert(path.clone());
                    continue;
                }
                Some(Body::TooLarge) => format!("they hold over {} MB", CONTENT_LIMIT >> 20),
                Some(_) => "it cannot be read".into(),
            };
            let refusal = || format!("cannot export the changes, at {:?}: {why}", path.text());
            left_out.insert(path.folder(*generated).ok_or_else(|| FileError::Refused(refusal()))?);
        }
        let is_kept = |FileChange { change, .. }: &FileChange| {
            let folder = change.path.folder(change.generated);
            !left_out.contains(&change.path) && folder.is_none_or(|it| !left_out.contains(&it))
        };
        let files =
            changes.into_iter().filter(is_kept).map(|FileChange { change, new, .. }| {
                ExportedFile { path: change.path, new: change.new.map(|side| (side.mode, new)) }
            });
        Ok(Export { files: files.collect(), left_out: left_out.iter().map(Name::text).collect() })
    }

    /// Writes with the agent's rights, and only in the workspace: a link in the way is replaced.
    pub async fn apply(&self, Export { files, .. }: &Export) -> Result<(), FileError> {
        let request = Request::Apply { count: files.len() };
        let (mut reader, mut writer) = self.link.open(&request).await?;
        // Deletions go first, since a file may have become a folder, or a folder a file.
        let (deleted, written): (Vec<_>, Vec<_>) = files.iter().partition(|it| it.new.is_none());
        let send = async {
            for ExportedFile { path, new } in deleted.into_iter().chain(written) {
                let head = new.as_ref().map(|(mode, bytes)| (*mode, bytes.len() as u64));
                writer.send(framing::encode(&Edit { path: path.clone(), new: head })?).await?;
                writer.send(new.clone().map(|(_, bytes)| bytes).unwrap_or_default()).await?;
            }
            writer.finish();
            // Also after a failure to send, the guest's reply is what says how it went.
            std::future::pending::<io::Result<std::convert::Infallible>>().await
        };
        tokio::select! {
            Ok(never) = send => match never {},
            reply = self.link.reply(&mut reader, SMALL) => reply?.map_err(FileError::Refused),
        }
    }
}
