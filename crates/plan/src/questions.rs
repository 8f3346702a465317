//! Questions that a model is asked about the attempts once they have run.

use serde_json::Value;

use super::judge::OwnState;
use super::lists::repeated;
use super::models::{self, Use};
use super::options::{QuestionEntry, QuestionSettings, StateOptions};
use super::planner::Planner;
use super::settings::Settings;
use super::site::{Site, keys};
use agents::judging::{Factor, Question, Selection};

/// A question as written. What it leaves out comes from the eval that asks it.
pub struct Asked {
    question: String,
    across: Vec<Factor>,
    choices: Option<Vec<String>>,
    own: QuestionSettings,
    state: OwnState,
}

impl Asked {
    /// `across` is for the entries that have none.
    pub fn read_all(list: &[Value], across: &[Factor], site: &Site) -> Vec<Self> {
        let read = |(index, value)| Self::read(value, across, &site.index(index));
        let all: Vec<Self> = list.iter().enumerate().filter_map(read).collect();
        if let Some(again) = repeated(all.iter().map(|asked| asked.question.as_str())) {
            site.reject(format_args!("{again:?} is asked twice. Remove one."));
        }
        all
    }

    fn read(value: &Value, across: &[Factor], site: &Site) -> Option<Self> {
        let long_form = serde_json::json!({ "question": value });
        let value = if value.is_string() { &long_form } else { value };
        let map = site.object(value, "a question, or { question }")?;
        let known = [keys::<QuestionEntry>(), keys::<QuestionSettings>(), keys::<StateOptions>()];
        site.only_keys(map, &known);
        let entry: QuestionEntry = site.fields(map);
        let mut own: QuestionSettings = site.fields(map);
        let state = OwnState::read(map, own.state.take(), site);
        own.model = own.model.map(|m| models::checked(m, Use::Words, false, &site.at("model")));

        let across = entry.across.map_or_else(|| across.to_vec(), |across| across.0);
        match &entry.choices {
            Some(_) if !across.is_empty() => site.at("choices").reject(
                "a question about a pair is answered by picking a side. Remove it, or move the \
                 question to `questions` with no `across`.",
            ),
            Some(choices)
                if choices.len() < 2 || repeated(choices.iter().map(|c| &**c)).is_some() =>
            {
                site.at("choices").reject("give two or more different choices.");
            }
            _ => {}
        }
        let Some(question) = entry.question.filter(|text| !text.trim().is_empty()) else {
            return site.refuse("the question is empty. Write one, or remove the entry.");
        };
        Some(Self { question, across, choices: entry.choices, own, state })
    }

    pub fn planned(&self, settings: &Settings, planner: &Planner, site: &Site) -> Option<Question> {
        let site = site.at(&format!("question {:?}", self.question));
        let (own, shared) = (self.own.clone(), settings.models.question.clone());
        let state = self.state.clone().over(shared.state);
        let artifacts = own.artifacts.unwrap_or(shared.artifacts);

        if !state.contents.is_empty() {
            site.reject("`contents` needs the sandbox, which is gone by then. Use `diff`.");
        }
        let selections = [&state.checks, &state.observations, &artifacts];
        let shows_something = [state.task, state.output, state.files].contains(&true)
            || state.transcript.0 != false
            // With no glob to narrow it, the diff is whole.
            || state.diff != Selection::OFF
            || selections.into_iter().any(Selection::selects_something);
        if !shows_something {
            site.reject("it would be shown nothing. Turn on a key of `state`, or `artifacts`.");
        }
        let judge = || settings.models.judge.model.clone().filter(models::has_words);
        let model = own.model.or(shared.model).or_else(|| planner.config.analysis.model.clone());
        let Some(model) = model.or_else(judge) else {
            return site.refuse(
                "it needs a language model. Set its `model`, `question.model` or the config's \
                 `analysis.model`.",
            );
        };
        Some(Question {
            question: self.question.clone(),
            model,
            across: self.across.clone(),
            choices: self.choices.clone(),
            state,
            artifacts,
        })
    }
}
