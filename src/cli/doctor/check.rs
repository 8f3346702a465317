//! One finding, and the report that they make together.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warn,
    Fail,
    Skip,
}

#[derive(Serialize)]
pub struct Check {
    id: &'static str,
    status: Status,
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// The engine that answered, as `DOCKER_HOST` takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
}

impl Check {
    fn new(id: &'static str, status: Status, summary: String, fix: Option<String>) -> Self {
        Self { id, status, summary, fix, endpoint: None }
    }

    pub fn ok(id: &'static str, summary: impl ToString) -> Self {
        Self::new(id, Status::Ok, summary.to_string(), None)
    }

    pub fn skip(id: &'static str, why: impl ToString) -> Self {
        Self::new(id, Status::Skip, why.to_string(), None)
    }

    pub fn warn(id: &'static str, summary: impl ToString, fix: impl ToString) -> Self {
        Self::new(id, Status::Warn, summary.to_string(), Some(fix.to_string()))
    }

    pub fn fail(id: &'static str, summary: impl ToString, fix: impl ToString) -> Self {
        Self::new(id, Status::Fail, summary.to_string(), Some(fix.to_string()))
    }
}

#[derive(Serialize)]
pub struct Report {
    pub healthy: bool,
    problems: usize,
    warnings: usize,
    config: Option<String>,
    checks: Vec<Check>,
}

impl Report {
    /// Problems may quote the user's files and an engine's words, so each passes `redact`.
    pub fn new(
        config: Option<String>,
        mut checks: Vec<Check>,
        redact: impl Fn(&str) -> String,
    ) -> Self {
        for check in &mut checks {
            check.summary = redact(&check.summary);
        }
        let count = |status| checks.iter().filter(|check| check.status == status).count();
        let (problems, warnings) = (count(Status::Fail), count(Status::Warn));
        Self { healthy: problems == 0, problems, warnings, config, checks }
    }

    pub fn text(&self) -> String {
        const INDENT: &str = "\n             ";
        let mut text = String::new();
        for check in &self.checks {
            let mark = match check.status {
                Status::Ok => '✓',
                Status::Warn => '!',
                Status::Fail => '✗',
                Status::Skip => '-',
            };
            let fix = check.fix.as_ref().map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
            let words = format!("{}{fix}", check.summary);
            let lines: Vec<_> = words.lines().map(record::report::printable).collect();
            text += &format!("{mark} {:<10} {}\n", check.id, lines.join(INDENT));
        }
        let problems = base::units::counted(self.problems, "problem");
        let warnings = base::units::counted(self.warnings, "warning");
        format!("{text}\n{problems}, {warnings}\n")
    }
}
