//! The documents that the page reads, beside the list's rows and the trends.

use std::collections::BTreeMap;

use serde::Serialize;
use ts_rs::TS;

use super::listing::{Listing, State};
use record::report::{Effect, StatusLabel, cell_labels};
use record::{Eval, Run, remarks};

/// `studio.json`.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "studio.ts")]
pub struct Site {
    /// Null at the top of a team server, where the page lists the projects.
    pub project: Option<String>,
    /// Who is signed in to a team server.
    pub member: Option<String>,
    pub version: &'static str,
    /// Null when a server answers.
    pub built: Option<Built>,
}

/// What a static site holds.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "studio.ts")]
pub struct Built {
    /// Whether the attempts' files are there.
    pub artifacts: bool,
    /// A file whose name ends in none of these has `.txt` added, so that no host serves it as a page.
    pub inert_endings: Vec<&'static str>,
    /// A run can be compared with the one before it, and so can any two of this many newest.
    pub compared: usize,
}

impl Default for Site {
    fn default() -> Self {
        Self { project: None, member: None, version: env!("CARGO_PKG_VERSION"), built: None }
    }
}

/// `data/index/manifest.json`.
#[derive(Default, Serialize, TS)]
#[ts(export_to = "studio.ts")]
pub struct Manifest {
    /// `YYYY-MM`, newest first.
    pub months: Vec<String>,
    /// For each month, a mark that differs whenever its rows may have.
    pub revisions: BTreeMap<String, String>,
    /// Each names a file that is no record, and says why.
    pub warnings: Vec<String>,
}

/// `data/runs/<id>.json`: the record, and what the terminal would say of it.
#[derive(Serialize, TS)]
#[ts(export_to = "studio.ts")]
pub struct RunView {
    #[serde(flatten)]
    pub run: Run,
    pub reading: Reading,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "studio.ts")]
pub struct Reading {
    pub state: State,
    pub uploader: Option<String>,
    pub exit_code: u8,
    /// In the order of the record's evals.
    pub evals: Vec<EvalReading>,
    pub remarks: Vec<RemarkReading>,
}

#[derive(Serialize, TS)]
#[ts(export_to = "studio.ts")]
pub struct EvalReading {
    pub verdict: &'static str,
    /// For each cell. Empty if nothing sets it apart.
    pub labels: Vec<String>,
    /// For each cell that has a lift.
    pub effects: Vec<Option<&'static str>>,
}

#[derive(Serialize, TS)]
#[ts(export_to = "studio.ts")]
pub struct RemarkReading {
    pub eval: String,
    pub text: String,
    pub at: String,
}

impl RunView {
    pub fn of(run: Run, listing: &Listing) -> Self {
        let remarks = (remarks(&run).into_iter().filter(|remark| !remark.minor))
            .map(|it| RemarkReading { eval: it.eval, text: it.text, at: it.at });
        let reading = Reading {
            state: listing.state,
            uploader: listing.uploader.clone(),
            exit_code: run.exit_code(),
            evals: run.evals.iter().map(EvalReading::of).collect(),
            remarks: remarks.collect(),
        };
        Self { run, reading }
    }
}

impl EvalReading {
    fn of(eval: &Eval) -> Self {
        let lifts = eval.cells.iter().map(|cell| cell.lift.as_ref());
        Self {
            verdict: StatusLabel::of_eval(eval).word(),
            labels: cell_labels(eval),
            effects: lifts.map(|lift| Some(Effect::of(lift?).words())).collect(),
        }
    }
}
