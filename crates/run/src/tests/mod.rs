//! The scheduler as a whole, from a suite to its saved record.

mod fake_sdk;

use std::time::Duration;

use serde_json::json;

use self::fake_sdk::{Body, run};
use crate::Signal;
use record::Status;

async fn ten_seconds(body: Body) {
    body.take(10).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_group_leaves_its_workers_to_others_and_is_freed_however_an_attempt_ends() {
    let config = json!({ "concurrencyGroups": { "g": 1 }, "concurrency": 3, "retries": 0 });
    let member = json!({ "concurrencyGroup": "g", "timeout": "15s" });
    let evals = json!({
        "hangs": member, "assertion": member, "infra": member, "last": member, "a": {}, "b": {}, "c": {},
    });
    let ran = run(config, evals, &[], |body| async move {
        body.take(if body.eval == "hangs" { 999 } else { 10 }).await;
        if ["assertion", "infra"].contains(&&*body.eval) {
            body.throw(&body.eval);
        }
    });
    let ran = ran.await;
    let starts =
        ["hangs#1@0", "a#1@0", "b#1@0", "c#1@10", "assertion#1@15", "infra#1@25", "last#1@35"];
    assert_eq!(ran.timeline(), starts);
    assert_eq!(ran.endings(), ["timeout", "assertion", "infra", "pass", "pass", "pass", "pass"]);
}

#[tokio::test(start_paused = true)]
async fn max_concurrent_holds_and_every_eval_runs_once_before_any_runs_twice() {
    for capped in ["harness", "sandbox"] {
        let config =
            json!({ capped: { "kind": "fake", "maxConcurrent": 1 }, "concurrency": 4, "runs": 2 });
        let ran = run(config, json!({ "a": {}, "b": {} }), &[], ten_seconds).await;
        assert_eq!(ran.timeline(), ["a#1@0", "b#1@10", "a#2@20", "b#2@30"], "{capped}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_infra_error_is_tried_again_after_waits_that_double() {
    let evals = json!({ "down": {}, "recovers": {}, "fails": {}, "misuses": {} });
    let ran = run(json!({ "retries": 4, "concurrency": 1 }), evals, &[], |body| async move {
        match (&*body.eval, body.try_number) {
            ("down", _) | ("recovers", 1) => body.throw("infra"),
            ("fails", _) => body.throw("assertion"),
            ("misuses", _) => body.throw("misuse"),
            _ => {}
        }
    });
    let ran = ran.await;
    assert_eq!(ran.endings(), ["infra", "pass", "assertion", "misuse"]);
    assert_eq!(Vec::from_iter(ran.run.attempts().map(|it| it.retries.len())), [4, 1, 0, 0]);
    for (tries, longest) in ran.starts.windows(2).zip([1, 2, 4, 8].map(Duration::from_secs)) {
        let wait = tries[1].1 - tries[0].1;
        assert!(wait >= longest / 2 && wait.as_millis() <= longest.as_millis() + 2, "{wait:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn best_of_starts_no_more_than_could_settle_the_majority() {
    let evals = json!({ "clear": {}, "close": {} });
    let config = json!({ "runs": { "bestOf": 5 }, "concurrency": 10 });
    let ran = run(config, evals, &[], |body| async move {
        body.take(10).await;
        if (&*body.eval, body.n) == ("close", 2) {
            body.throw("assertion");
        }
    });
    let ran = ran.await;
    assert_eq!(ran.timeline()[5..], ["close#3@0", "close#4@10"]);
    assert_eq!(ran.code, 0);
}

#[tokio::test(start_paused = true)]
async fn past_the_budget_for_time_queued_attempts_are_skipped() {
    let config = json!({ "concurrency": 1, "runs": 4, "budget": { "duration": "15s" } });
    let ran = run(config, json!({ "a": {} }), &[], ten_seconds).await;
    assert_eq!(ran.endings(), ["pass", "pass", "skipped", "skipped"]);
    assert_eq!((ran.run.status, ran.code), (Status::Budget, 1));
}

#[tokio::test(start_paused = true)]
async fn a_signal_cancels_what_runs_skips_the_rest_and_saves_the_run() {
    for (signal, code) in [(Signal::Interrupt, 130), (Signal::Terminate, 143)] {
        let config = json!({ "concurrency": 1, "runs": 3 });
        let ran = run(config, json!({ "a": {} }), &[(15, signal)], ten_seconds).await;
        assert_eq!(ran.endings(), ["pass", "aborted", "skipped"]);
        assert_eq!((ran.run.status, ran.code, ran.abandoned), (Status::Interrupted, code, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_signal_stops_the_wait_for_javascript() {
    let signals = [(1, Signal::Interrupt), (2, Signal::Interrupt)];
    let blocks = |body: Body| async move { body.block_the_event_loop().await };
    let ran = run(json!({}), json!({ "a": {} }), &signals, blocks).await;
    assert_eq!((ran.endings(), ran.code, ran.abandoned), (vec![json!("aborted")], 130, true));
    assert_eq!(ran.run.errors, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_eval_that_blocks_the_event_loop_fails_and_no_other_is_blamed() {
    let evals = json!({
        "done": {}, "bystander": { "timeout": "12s" }, "spins": { "timeout": "30s" }, "queued": {},
    });
    let ran = run(json!({ "concurrency": 2 }), evals, &[], |body| async move {
        match &*body.eval {
            "bystander" => body.take(10).await,
            "spins" => body.block_the_event_loop().await,
            _ => {}
        }
    });
    let ran = ran.await;
    assert_eq!(ran.endings(), ["pass", "aborted", "timeout", "skipped"]);
    assert!(
        ran.run.errors[0].contains("spins blocked the event loop for 30s"),
        "{:?}",
        ran.run.errors
    );
    assert_eq!((ran.code, ran.abandoned), (1, true));
}
