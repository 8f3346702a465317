//! The agents that `init` offers.

use std::io::{BufRead, IsTerminal, Write};

use clap::builder::PossibleValue;

use base::errors::Problem;

#[derive(Clone, Copy)]
pub struct Agent {
    kind: &'static str,
    factory: &'static str,
    /// One to start with.
    model: &'static str,
}

const fn agent(kind: &'static str, factory: &'static str, model: &'static str) -> Agent {
    Agent { kind, factory, model }
}

const AGENTS: [Agent; 9] = [
    agent("claude-code", "claudeCode", "claude-sonnet-5"),
    agent("codex", "codex", "gpt-5.6-luna"),
    agent("cursor", "cursor", "composer-2.5"),
    agent("opencode", "opencode", "anthropic/claude-sonnet-5"),
    agent("pi", "pi", "gemini-3.8-flash"),
    agent("goose", "goose", "gemini-3.8-flash"),
    agent("antigravity", "antigravity", "gemini-3.8-flash-medium"),
    agent("fx", "fx", "gpt-4.1"),
    agent("grok-build", "grokBuild", "grok-4.6"),
];

impl Agent {
    /// The one that the config's template is written for.
    pub const DEFAULT: Self = AGENTS[0];

    pub fn config(self) -> String {
        include_str!("project/reeval.config.ts")
            .replace(Self::DEFAULT.factory, self.factory)
            .replace(Self::DEFAULT.model, self.model)
    }

    pub fn ask() -> Result<Self, Problem> {
        let unanswered = || {
            Problem::new(format!(
                "choose an agent with --harness <{}>, or pass -y for {}",
                AGENTS.map(|agent| agent.kind).join("|"),
                Self::DEFAULT.kind,
            ))
        };
        let stdin = std::io::stdin();
        if !stdin.is_terminal() {
            return Err(unanswered());
        }
        let mut stderr = std::io::stderr();
        for (index, agent) in AGENTS.iter().enumerate() {
            let _ = writeln!(stderr, "  {}  {}", index + 1, agent.kind);
        }
        let mut answers = stdin.lock().lines();
        loop {
            let _ = write!(stderr, "Which agent will you test? [1] ");
            let answer = answers.next().and_then(Result::ok).ok_or_else(unanswered)?;
            if let Some(agent) = Self::from_answer(answer.trim()) {
                return Ok(agent);
            }
        }
    }

    fn from_answer(answer: &str) -> Option<Self> {
        if answer.is_empty() {
            return Some(Self::DEFAULT);
        }
        match answer.parse::<usize>() {
            Ok(number) => AGENTS.get(number.checked_sub(1)?).copied(),
            Err(_) => clap::ValueEnum::from_str(answer, true).ok(),
        }
    }
}

impl clap::ValueEnum for Agent {
    fn value_variants<'a>() -> &'a [Self] {
        &AGENTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.kind).alias(self.factory))
    }
}
