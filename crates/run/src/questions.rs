//! An eval's `questions`, asked once its attempts have ended. They change no outcome.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::RunContext;
use super::attempt::Tried;
use super::calls::{FinishedAttempt, HostCall};
use super::events::Event;
use record::Slot;

#[derive(Default)]
pub struct Questions(BTreeMap<usize, BTreeMap<Slot, FinishedAttempt>>);

impl Questions {
    pub fn add(&mut self, run: &RunContext, slot: Slot, tried: &Tried) {
        let eval = run.eval(slot);
        if let (Some((attempt, info)), Some(passed)) = (tried.body.clone(), tried.attempt.score())
            && run.asks_questions
            && !eval.questions.is_empty()
        {
            let key = format!("{} # {}", eval.id, info.id);
            let finished = FinishedAttempt { attempt, key, info, case: eval.case, passed };
            self.0.entry(slot.eval).or_default().insert(slot, finished);
        }
    }

    pub async fn ask(self, run: &RunContext) {
        let asked = self.0.into_iter().map(|(index, attempts)| async move {
            let eval = &run.plan.evals[index];
            let (questions, attempts) = (eval.questions.clone(), attempts.into_values().collect());
            run.events.send(
                match run.host.call(HostCall::AskQuestions { questions, attempts }).await {
                    Ok(answers) => Event::Answers(index, answers),
                    Err(why) => {
                        Event::Warning(None, format!("{}: its questions failed: {why}", eval.id))
                    }
                },
            );
        });
        join_all(asked).await;
    }
}
