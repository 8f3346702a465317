//! Hands a saved run to everyone who waits for it: the terminal, `--json`, `--junit` and GitHub.

use std::path::{Path, PathBuf};

use super::github::GitHub;
use super::options::{OutputOptions, Style};
use super::page::Page;
use super::{json, printable, results, warn, write_err, write_junit, write_out};
use crate::Saved;
use base::errors::Problem;
use base::host_env::HostEnv;

const BROKE: u8 = 3;

pub struct Ending {
    pub style: Style,
    root: PathBuf,
    junit: Option<PathBuf>,
    github: GitHub,
}

impl Ending {
    pub fn new(root: &Path, options: &OutputOptions, env: &HostEnv) -> Result<Self, Problem> {
        // Eval code may change the current folder.
        let junit = options.junit.as_deref().map(std::path::absolute).transpose();
        let junit = junit.map_err(|error| Problem::new(format!("--junit: {error}")))?;
        if let Some(folder) = junit.as_ref().filter(|path| path.is_dir()) {
            return Err(Problem::new(format!(
                "--junit: {} is a folder. Name a file.",
                folder.display()
            )));
        }
        Ok(Self {
            style: options.style(env)?,
            root: root.into(),
            junit,
            github: GitHub::new(root, env),
        })
    }

    pub fn announce(&self, run_id: &str) {
        warn(&self.github.announce(run_id));
    }

    /// Gives the exit code: the run's own, unless it passed and a report could not be written.
    pub fn report(&self, saved: &Saved) -> u8 {
        let run = &saved.run;
        let mut page = Page::new(self.style.color);
        results::of_run(&mut page, saved, &self.root, self.style.verbosity > 0);
        self.style.stream.write(&(self.github.annotations(run) + &page.finish()));
        if self.style.json {
            write_out(&json::results(saved));
        }
        warn(self.github.summarise(run).as_slice());
        let failed = self.junit.as_ref().and_then(|path| write_junit(run, path).err());
        failed
            .iter()
            .for_each(|error| write_err(&format!("reeval: {}\n", printable(&error.to_string()))));
        match run.exit_code() {
            0 if failed.is_some() => BROKE,
            code => code,
        }
    }
}
