//! Each form of each workload runs at a small size. The program checks the replies itself.

use std::process::{Command, Output};

use serde_json::Value;

fn as_used(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_as_used")).args(arguments).output().unwrap()
}

/// The lines that it prints on one thread and on two.
fn run(workload: &str, form: &str, n: &str) -> [Value; 2] {
    ["1", "2"].map(|threads| {
        let output = as_used(&[workload, form, "--threads", threads, "--n", n, "--seconds", "1"]);
        assert!(output.status.success(), "{workload} {form}: {output:?}");
        let line: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&line["workload"], &line["form"]), (&workload.into(), &form.into()));
        line
    })
}

#[test]
fn every_form_does_its_number_of_operations() {
    for (workload, operations, forms) in [
        ("ask", 100, "plain name scope timeout token intervention store transport"),
        ("hops", 100, "plain scope intervention store transport"),
        ("service", 128, "scoped no_scope traced console intervention store transport"),
        ("service", 128, "by_hand by_hand_traced"),
    ] {
        for line in forms.split(' ').flat_map(|form| run(workload, form, "100")) {
            assert_eq!(line["ops"], operations, "{line}");
        }
    }
}

#[test]
fn a_span_is_exported_for_each_message() {
    for (workload, form, spans) in [
        ("ask", "exported", 64),
        ("ask", "by_hand_exported", 64),
        // Afterwards each log is asked for its total.
        ("service", "exported", 3 * 64 + 64),
        ("service", "by_hand_exported", 3 * 64),
    ] {
        for line in run(workload, form, "64") {
            assert_eq!((&line["ops"], &line["spans"]), (&64.into(), &spans.into()), "{line}");
        }
    }
}

#[test]
fn a_request_to_a_quiet_agent_has_a_latency_or_a_timeout() {
    for load in ["pipelines", "backlog", "pairs"] {
        for line in ["plain", "queued", "by_hand"].into_iter().flat_map(|form| run(load, form, "1"))
        {
            let answered = line["microseconds"].as_array().unwrap().len();
            assert_eq!(answered, usize::from(!line["timed_out"].as_bool().unwrap()), "{line}");
        }
    }
}

#[test]
fn a_combination_that_does_not_exist_gives_status_2() {
    for arguments in [&["hops", "token"][..], &["nap", "plain"], &["ask", "plain", "--n", "0"]] {
        assert_eq!(as_used(arguments).status.code(), Some(2), "{arguments:?}");
    }
}
