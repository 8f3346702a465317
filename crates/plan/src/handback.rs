//! Options that the planner has checked and merged, and that the SDK acts on.
//!
//! A `model` is as the user wrote it: a string, a fake's data, or an object holding handles.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};
use ts_rs::TS;

use super::routes::Route;
use super::values::{Factor, Selection, Transcript, Turns, Viewport};

#[derive(Debug, Clone, Serialize, TS)]
#[ts(export_to = "planned.ts")]
pub struct SdkOptions {
    pub judge: PlannedJudge,
    pub capture: PlannedCapture,
    pub analysis: PlannedAnalysis,
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone, Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "planned.ts")]
pub struct PlannedJudge {
    #[ts(type = "unknown")]
    pub model: Option<Value>,
    pub threshold: f64,
    pub max_concurrent: Option<NonZeroU32>,
    #[ts(type = "Record<string, Record<string, unknown>> | null")]
    pub provider_options: Option<IndexMap<String, Map<String, Value>>>,
    /// The kind of the gateway that is pinned.
    pub gateway: Option<String>,
    pub state: PlannedState,
}

#[derive(Debug, Clone, Serialize, TS)]
#[ts(export_to = "planned.ts")]
pub struct PlannedState {
    pub task: bool,
    pub output: bool,
    pub files: bool,
    pub diff: Selection,
    pub contents: Vec<String>,
    pub transcript: Transcript,
    pub turns: Turns,
    pub checks: Selection,
    pub observations: Selection,
}

#[derive(Debug, Clone, Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "planned.ts")]
pub struct PlannedCapture {
    pub viewport: Viewport,
    #[ts(type = "number")]
    pub timeout_ms: u64,
    /// False also under `REEVAL_CAPTURE_BROWSER=0`.
    pub browser: bool,
    /// `capture.model`, else the analysis model.
    #[ts(type = "unknown")]
    pub model: Option<Value>,
}

#[derive(Debug, Clone, Serialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(export_to = "planned.ts")]
pub struct PlannedAnalysis {
    pub instructions: Option<String>,
    pub max_tokens: u32,
    pub max_input_tokens: u32,
    pub max_output_tokens: u32,
}

/// Asked after the run, of blinded pairs or of each attempt.
#[derive(Debug, Clone, Serialize, TS)]
#[ts(export_to = "planned.ts", rename = "PlannedQuestion")]
pub struct Question {
    pub question: String,
    #[ts(type = "unknown")]
    pub model: Value,
    /// Empty for a question asked of each attempt.
    pub across: Vec<Factor>,
    pub choices: Option<Vec<String>>,
    pub state: PlannedState,
    pub artifacts: Selection,
}
