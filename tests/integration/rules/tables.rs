use dagwind::{
    model::{
        state::TaskState,
        task::{RetryPolicy, TriggerRule},
        time::Span,
    },
    rules::{
        retry,
        trigger::{Seen, Verdict, verdict},
    },
};
use serde::Deserialize;

#[test]
fn trigger_rules_decide_as_airflow_does() {
    #[derive(Debug, Deserialize)]
    struct Case {
        rule: TriggerRule,
        upstream: Vec<String>,
        result: String,
    }
    let table = include_str!("../../conformance/tables/trigger-rules.jsonl");
    for line in table.lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let state = |name: &String| if name == "unfinished" { TaskState::Running } else { name.parse().unwrap() };
        let upstream = case.upstream.iter().map(state).fold(Seen::NOTHING, |seen, state| seen | Seen::of(state));
        let result = match verdict(case.rule, upstream, Seen::NOTHING) {
            Verdict::Run => "run",
            Verdict::Wait => "wait",
            Verdict::Skip => "skipped",
            Verdict::UpstreamFailed => "upstream_failed",
        };
        assert_eq!(result, case.result, "{case:?}");
    }
    assert_eq!(table.lines().count(), 840);
}

#[test]
fn backoff_doubles_with_jitter_up_to_its_caps() {
    let policy = RetryPolicy { retries: 99, delay: Span::seconds(10), exponential_backoff: true, max_delay: None };
    for (why, policy, failed_try, least, most) in [
        ("no backoff", RetryPolicy { exponential_backoff: false, ..policy }, 5, 10, 10),
        ("the first retry", policy, 1, 10, 19),
        ("the fourth", policy, 4, 80, 159),
        ("no delay still backs off", RetryPolicy { delay: Span::ZERO, ..policy }, 1, 1, 1),
        ("the author's cap", RetryPolicy { max_delay: Some(Span::seconds(45)), ..policy }, 4, 45, 45),
        ("a day at most", policy, 2000, 86_400, 86_400),
    ] {
        for identity in 0..50 {
            let delay = retry::delay(&policy, failed_try, identity);
            assert!((Span::seconds(least)..=Span::seconds(most)).contains(&delay), "{why}: {delay}");
        }
    }
}
