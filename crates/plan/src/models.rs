//! The options of judges, captures and questions, and the models that they name.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::{Value, json};

use super::handback::{PlannedAnalysis, PlannedCapture, PlannedJudge, PlannedState, SdkOptions};
use super::options::{CaptureOptions, JudgeSettings, QuestionSettings, StateOptions};
use super::planner::Planner;
use super::routes::{SCORING_PROVIDER, provider, routes};
use super::settings::Level;
use super::site::Site;
use super::values::{Fraction, Selection, Transcript, Turns, Viewport, wrong};
use agents::model::Router;
use base::units;

const DEFAULT_THRESHOLD: f64 = 0.8;

#[derive(Default)]
pub struct Models {
    pub judge: JudgeSettings,
    capture: CaptureOptions,
    pub question: QuestionSettings,
    for_sdk: OnceCell<Arc<SdkOptions>>,
}

impl Models {
    /// These settings, with a level's own merged over them by field, and `state` by key.
    pub fn under(
        &self,
        judge: Option<Value>,
        capture: Option<CaptureOptions>,
        question: Option<Value>,
        level: Level,
        site: &Site,
    ) -> Self {
        let model = |own: Option<Value>, lower: Option<Value>, purpose, key| {
            let site = site.at(key).at("model");
            own.map(|model| checked(model, purpose, level == Level::Suite, &site)).or(lower)
        };
        let own: JudgeSettings =
            judge.and_then(|value| site.at("judge").options(&value)).unwrap_or_default();
        let pinned = own.gateway.and_then(|value| {
            let router = site.at("judge.gateway").accept("gateway", Router::parse(&value))?;
            Some(router.kind.name().into())
        });
        let lower = self.judge.clone();
        let judge = JudgeSettings {
            model: model(own.model, lower.model, Use::Score, "judge"),
            gateway: pinned.or(lower.gateway),
            threshold: own.threshold.or(lower.threshold),
            max_concurrent: own.max_concurrent.or(lower.max_concurrent),
            provider_options: own.provider_options.or(lower.provider_options),
            state: Some(own.state.unwrap_or_default().over(lower.state)),
        };

        let (own, lower) = (capture.unwrap_or_default(), self.capture.clone());
        let capture = CaptureOptions {
            viewport: own.viewport.or(lower.viewport),
            timeout: own.timeout.or(lower.timeout),
            browser: own.browser.or(lower.browser),
            model: model(own.model, lower.model, Use::Sight, "capture"),
        };

        let own: QuestionSettings =
            question.and_then(|value| site.at("question").options(&value)).unwrap_or_default();
        let lower = self.question.clone();
        let question = QuestionSettings {
            model: model(own.model, lower.model, Use::Words, "question"),
            state: Some(own.state.unwrap_or_default().over(lower.state)),
            artifacts: own.artifacts.or(lower.artifacts),
        };
        Self { judge, capture, question, for_sdk: OnceCell::new() }
    }

    pub fn for_sdk(&self, planner: &Planner) -> &Arc<SdkOptions> {
        self.for_sdk.get_or_init(|| Arc::new(self.with_defaults(planner)))
    }

    fn with_defaults(&self, planner: &Planner) -> SdkOptions {
        let (judge, capture) = (self.judge.clone(), self.capture.clone());
        let analysis = &planner.config.analysis;
        let shown_by_default = StateOptions {
            task: Some(true),
            output: Some(true),
            files: Some(true),
            diff: Some(Selection::Whole(true)),
            ..StateOptions::default()
        };
        let viewport = || Viewport(json!({ "width": 1280, "height": 720 }));
        SdkOptions {
            judge: PlannedJudge {
                model: judge.model,
                threshold: judge.threshold.map_or(DEFAULT_THRESHOLD, |fraction| fraction.0),
                max_concurrent: judge.max_concurrent,
                provider_options: judge.provider_options,
                gateway: judge.gateway.and_then(|name| name.as_str().map(Into::into)),
                state: judge.state.unwrap_or_default().over(Some(shown_by_default)).planned(),
            },
            capture: PlannedCapture {
                viewport: capture.viewport.unwrap_or_else(viewport),
                timeout_ms: capture.timeout.map_or(60_000, |span| units::millis(span.0)),
                browser: capture.browser.unwrap_or(true)
                    && planner.env.get("REEVAL_CAPTURE_BROWSER") != Some("0"),
                model: capture.model.or_else(|| analysis.model.clone()),
            },
            analysis: PlannedAnalysis {
                instructions: analysis.instructions.clone(),
                max_tokens: analysis.max_tokens.map_or(250_000, Into::into),
                max_input_tokens: analysis.max_input_tokens.map_or(20_000, Into::into),
                max_output_tokens: analysis.max_output_tokens.map_or(8_000, Into::into),
            },
            routes: routes(planner),
        }
    }
}

impl StateOptions {
    pub fn over(self, lower: Option<Self>) -> Self {
        let lower = lower.unwrap_or_default();
        Self {
            task: self.task.or(lower.task),
            output: self.output.or(lower.output),
            files: self.files.or(lower.files),
            diff: self.diff.or(lower.diff),
            contents: self.contents.or(lower.contents),
            transcript: self.transcript.or(lower.transcript),
            turns: self.turns.or(lower.turns),
            checks: self.checks.or(lower.checks),
            observations: self.observations.or(lower.observations),
        }
    }

    /// Whatever is still unset is off.
    pub fn planned(self) -> PlannedState {
        let off = || Selection::Whole(false);
        PlannedState {
            task: self.task.unwrap_or(false),
            output: self.output.unwrap_or(false),
            files: self.files.unwrap_or(false),
            diff: self.diff.unwrap_or_else(off),
            contents: self.contents.unwrap_or_default(),
            transcript: self.transcript.unwrap_or(Transcript(false.into())),
            turns: self.turns.unwrap_or(Turns::Last),
            checks: self.checks.unwrap_or_else(off),
            observations: self.observations.unwrap_or_else(off),
        }
    }
}

/// What a model is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Score,
    Words,
    Sight,
}

/// Gives `model` back even if it is refused, so that no question is refused for lacking one.
pub fn checked(model: Value, purpose: Use, in_config: bool, site: &Site) -> Value {
    const MOVE: &str = "cannot be in the config or a profile. Set it on a group or an eval.";
    let is_object = model["type"] == "object" || model.get("modelId").is_some();
    match (&model, model["kind"].as_str()) {
        (Value::String(name), _) if provider(name).is_none() => site.reject(format_args!(
            "{name:?} has no provider. Write 'provider/model', as in 'anthropic/claude-sonnet-5'."
        )),
        _ if purpose != Use::Score && !has_words(&model) => site.reject(format_args!(
            "{} only gives scores. Use a language model, or fakeAnalysis().",
            name(&model)
        )),
        (Value::String(_), _) => {}
        (Value::Object(fake), Some("fake-judge")) => {
            site.only_keys(fake, &[&["kind", "score"]]);
            if model["score"]["type"] != "function" {
                site.at("score").read::<Option<Fraction>>(&model["score"]);
            } else if in_config {
                site.at("score").reject(format_args!("a function {MOVE}"));
            }
        }
        (Value::Object(fake), Some("fake-analysis")) if purpose != Use::Score => {
            site.only_keys(fake, &[&["kind", "output", "vote", "answer", "insights"]]);
        }
        (_, Some("fake-instructions")) if purpose == Use::Sight => {}
        _ if is_object && in_config => site.reject(format_args!("a model object {MOVE}")),
        _ if is_object => {}
        _ if purpose == Use::Score => {
            site.reject(wrong(&model, "'provider/model', fakeJudge() or a model object"));
        }
        _ => site.reject(wrong(&model, "'provider/model', fakeAnalysis() or a model object")),
    }
    model
}

/// Whether the model is a language model.
pub fn has_words(model: &Value) -> bool {
    let maker = model.as_str().or(model["provider"].as_str()).unwrap_or_default();
    model["kind"] != "fake-judge" && !maker.starts_with(SCORING_PROVIDER)
}

pub fn name(model: &Value) -> String {
    model.as_str().or(model["modelId"].as_str()).unwrap_or("fake").to_owned()
}
