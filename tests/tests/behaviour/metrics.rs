//! The `metrics` feature. A recorder is the whole process's, so a worker makes the calls.

use crate::ledger_file::home;
use crate::process::{finish, worker};

#[test]
fn calls_spend_tokens_latency_pending_records_and_budgets_are_counted() {
    let (dir, _) = home(100);
    let page = finish(&mut worker("metrics", dir.path()));
    for series in [
        "cycles_calls_total{outcome=\"success\",action_kind=\"test\",mode=\"enforce\"} 2",
        "cycles_calls_total{outcome=\"denied\",action_kind=\"test\",mode=\"enforce\"} 1",
        "cycles_calls_total{outcome=\"success\",action_kind=\"unknown\",mode=\"shadow\"} 1",
        "cycles_spend_total{unit=\"TOKENS\",action_kind=\"test\",model=\"\",mode=\"enforce\"} 12",
        "cycles_tokens_total{direction=\"input\",model=\"m-2\",mode=\"shadow\"} 3",
        "cycles_authority_duration_seconds_count{operation=\"reserve\"} 4",
        "cycles_pending_records 1",
        "cycles_budget_spent{budget=\"tenant:test\",unit=\"TOKENS\"} 7",
        "cycles_budget_left{budget=\"tenant:test\",unit=\"TOKENS\"} 93",
    ] {
        assert!(page.lines().any(|line| line == series), "{series} in {page}");
    }
}
