//! Builds records for tests. Results are letters: pass, fail, infra error, eval error, cancelled,
//! skipped.

use super::*;

pub fn arm(environment: &str, gate: Gate, results: &str) -> (Cell, Vec<Attempt>) {
    let key = format!("fake/{environment}/fake");
    let attempts = results.chars().zip(1..).map(|(result, n)| {
        let (outcome, kind, status) = match result {
            'p' => (Outcome::Pass, None, Some(AssertionStatus::Pass)),
            'f' => (Outcome::Fail, Some(ErrorKind::Assertion), Some(AssertionStatus::Fail)),
            'i' => (Outcome::InfraError, Some(ErrorKind::Infra), None),
            'e' => (Outcome::EvalError, Some(ErrorKind::default()), None),
            'c' => (Outcome::Fail, Some(ErrorKind::Aborted), None),
            _ => (Outcome::Skipped, None, None),
        };
        let error = kind.map(|kind| AttemptError::new(kind, "it went wrong"));
        let message = error.as_ref().map(|error| error.message.clone());
        let assertions = Vec::from_iter(status.map(|status| Assertion {
            label: "works".into(),
            status,
            message,
            ..Assertion::default()
        }));
        Attempt { cell: key.clone(), n, outcome, error, assertions, ..Attempt::default() }
    });
    let attempts: Vec<Attempt> = attempts.collect();
    let (harness, environment, runs) = ("fake".into(), environment.into(), attempts.len() as u32);
    (Cell { key, harness, environment, gate, runs, ..Cell::default() }, attempts)
}

pub fn eval(name: &str, arms: impl IntoIterator<Item = (Cell, Vec<Attempt>)>) -> Eval {
    let (cells, attempts): (Vec<_>, Vec<_>) = arms.into_iter().unzip();
    let (id, file) = (format!("a.eval.ts › {name}"), "a.eval.ts".into());
    Eval { id, file, name: name.into(), cells, attempts: attempts.concat(), ..Eval::default() }
}

pub fn compared(name: &str, control: &str, variant: &str) -> Eval {
    let (control, mut variant) =
        (arm("plain", Gate::None, control), arm("skill", Gate::All, variant));
    (variant.0.role, variant.0.control) = (Role::Variant, Some(control.0.key.clone()));
    Eval { compare: Some(Compare::default()), ..eval(name, [control, variant]) }
}

pub fn run(evals: impl IntoIterator<Item = Eval>) -> Run {
    let mut run = Run {
        kind: KIND.into(),
        schema_version: SCHEMA_VERSION,
        status: Status::Complete,
        evals: evals.into_iter().collect(),
        ..Run::default()
    };
    run.score();
    run
}
