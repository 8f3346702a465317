//! The planner as a whole: compares, profiles and what beats what.

use serde_json::{Value, json};

use crate::options::RecordMode;
use crate::testing::plan_of;
use crate::{Plan, PlannedEval, Request};
use base::errors::Problem;
use base::host_env::HostEnv;

fn suite(request: Request, env: &[(&str, &str)]) -> Result<Plan, Vec<Problem>> {
    let [base, x, y] = [0, 1, 2].map(|index| json!({ "$environment": index }));
    let config = json!({
        "harness": [{ "kind": "fake", "id": "a" }, { "kind": "fake", "id": "b" }],
        "runs": 3, "concurrency": 5, "record": "manual", "retries": 0,
        "budget": { "attempts": 500, "duration": "1h" },
        "defaultProfile": { "ci": "pr" },
        "profiles": {
            "pr": {
                "limit": { "runs": 1, "harness": ["a"], "compare": false },
                "budget": { "attempts": 2 },
                "record": "always",
            },
            "one": {
                "limit": { "compare": { "maxVariants": 1 }, "runs": 4 },
                "gate": { "passRate": 0.9, "over": "suite" },
            },
            "variants": { "limit": { "compare": "variants" } },
        },
    });
    let evals = json!({
        "named": { "compare": { "baseline": base, "variants": [x, y], "minLift": 0.1 } },
        "newer": { "compare": { "control": base, "variants": [x], "harnesses": ["b"], "gate": "all" } },
        "cascaded": { "environment": base, "compare": { "variants": [x], "gate": "observe" } },
        "empty": { "compare": { "variants": [x] } },
        "pinned": { "compare": { "variants": [x] }, "pin": ["compare", "runs", "harness"] },
        "only b": { "harness": { "only": "b" } },
        "majority": { "runs": { "bestOf": 7 } },
    });
    plan_of("/project".as_ref(), config, &evals, &request, &HostEnv::from_iter(env.to_vec()))
}

fn planned(env: &[(&str, &str)]) -> Plan {
    suite(Request { dry_run: true, ..Request::default() }, env).unwrap()
}

fn eval<'a>(plan: &'a Plan, name: &str) -> &'a PlannedEval {
    plan.evals.iter().find(|eval| eval.name == name).unwrap()
}

/// Each cell's key, role and gate.
fn arms(plan: &Plan, name: &str) -> Vec<String> {
    let cells = eval(plan, name).cells.iter();
    cells.map(|cell| format!("{} {:?} {:?}", cell.key, cell.role, cell.gate)).collect()
}

fn refusals(config: Value, evals: Value) -> Vec<String> {
    let planned =
        plan_of("/project".as_ref(), config, &evals, &Request::default(), &HostEnv::default());
    planned.err().unwrap().iter().map(ToString::to_string).collect()
}

#[test]
fn each_variant_is_gated_and_measured_against_the_control_of_its_own_harness() {
    let plan = planned(&[]);
    let of_a = ["a/base/fake Control None", "a/x/fake Variant All", "a/y/fake Variant All"];
    assert_eq!(arms(&plan, "named")[..3], of_a);
    let last = &eval(&plan, "named").cells[5];
    assert_eq!((last.control.as_deref(), last.min_lift), (Some("b/base/fake"), Some(0.1)));
}

#[test]
fn the_harnesses_that_a_compare_leaves_out_run_only_the_control() {
    let expected = ["a/base/fake Control All", "b/base/fake Control All", "b/x/fake Variant All"];
    assert_eq!(arms(&planned(&[]), "newer"), expected);
}

#[test]
fn the_control_is_the_cascaded_environment_or_else_an_empty_one() {
    let plan = planned(&[]);
    assert_eq!(arms(&plan, "cascaded")[..2], ["a/base/fake Control None", "a/x/fake Variant None"]);
    assert_eq!(arms(&plan, "empty")[0], "a/baseline/fake Control None");
}

#[test]
fn with_no_profile_the_config_stands() {
    let plan = planned(&[]);
    assert!(plan.profile.is_none());
    assert_eq!((plan.concurrency, plan.record, plan.retries), (Some(5), RecordMode::Manual, 0));
}

#[test]
fn a_limit_narrows_what_is_not_pinned_and_a_lone_control_is_gated() {
    let plan = planned(&[("CI", "true"), ("REEVAL_CONCURRENCY", "6")]);
    assert_eq!(plan.profile.as_ref().unwrap().reason, "auto: CI is set");
    assert_eq!((plan.concurrency, plan.record), (Some(6), RecordMode::Always));
    let budget = json!(plan.budget);
    assert_eq!((&budget["attempts"], &budget["duration"]), (&json!(2), &json!(3_600_000)));
    assert_eq!(arms(&plan, "named"), ["a/base/fake Control All"]);
    let notes = ["harnesses 2 → 1", "runs 3 → 1", "compare off"];
    assert_eq!(eval(&plan, "named").notes, notes.map(|note| format!("{note} (profile pr)")));
    let pinned = eval(&plan, "pinned");
    assert_eq!(pinned.notes, ["pinned: harness, runs, compare"]);
    assert_eq!((pinned.cells.len(), pinned.cells[0].runs), (4, 3));
    assert_eq!(eval(&plan, "only b").skipped.as_deref(), Some("no harness left (profile pr)"));
}

#[test]
fn the_variable_beats_the_default_profile_and_a_limit_never_raises() {
    let plan = planned(&[("CI", "1"), ("REEVAL_PROFILE", "one")]);
    let expected =
        ["a/base/fake Control None", "a/x/fake Variant Suite", "b/base/fake Control None"];
    assert_eq!(arms(&plan, "named")[..3], expected);
    assert_eq!((plan.suite_gate, eval(&plan, "named").cells[0].runs), (Some(0.9), 3));
    let majority = &eval(&plan, "majority").cells[0];
    assert_eq!((majority.runs, majority.best_of), (3, true));
}

#[test]
fn flags_beat_variables_pins_and_limits() {
    let (profile, runs, concurrency) = (Some("variants".into()), Some(2), Some(7));
    let request = Request { profile, runs, concurrency, ..Request::default() };
    let plan = suite(request, &[("REEVAL_PROFILE", "one"), ("REEVAL_CONCURRENCY", "6")]).unwrap();
    assert_eq!((&*plan.profile.as_ref().unwrap().reason, plan.concurrency), ("--profile", Some(7)));
    let [named, pinned, majority] =
        ["named", "pinned", "majority"].map(|it| &eval(&plan, it).cells[0]);
    assert_eq!((&*named.key, &named.control, named.min_lift), ("a/x/fake", &None, None));
    assert_eq!((pinned.runs, majority.runs, majority.best_of), (2, 2, false));
}

#[test]
fn a_plan_over_its_budget_is_refused_unless_it_is_forced() {
    let request = |force| Request { profile: Some("pr".into()), force, ..Request::default() };
    let refusal = suite(request(false), &[]).err().unwrap()[0].to_string();
    assert!(refusal.starts_with("reeval.config.ts: budget.attempts:"), "{refusal}");
    assert!(refusal.contains("budget of 2") && refusal.contains("--force"), "{refusal}");
    assert!(suite(request(true), &[]).is_ok());
}

#[test]
fn every_mistake_is_refused_at_once_with_its_file_and_field() {
    let evals = json!({ "a": { "runs": 0 }, "b": { "timout": 5 }, "c": {} });
    let refusals = refusals(json!({ "retries": "twice" }), evals);
    let expected = [("reeval.config.ts", "retries"), ("evals/a", "runs"), ("evals/a", "timout")];
    assert_eq!(refusals.len(), expected.len(), "{refusals:#?}");
    for (refusal, (file, field)) in refusals.iter().zip(expected) {
        assert!(refusal.starts_with(file) && refusal.contains(field), "{refusal}");
    }
}
