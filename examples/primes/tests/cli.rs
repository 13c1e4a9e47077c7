//! Runs the program as a user would.

use std::process::{Command, Stdio};

const LARGEST: &str = "18446744073709551615";

fn primes(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_primes"));
    command.args(arguments.split_whitespace());
    command
}

fn narration(arguments: &str) -> String {
    let output = primes(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The numbers on the last line, sorted.
fn found(arguments: &str) -> Vec<u64> {
    let narration = narration(arguments);
    let last = narration.lines().last().unwrap();
    let list = last.strip_prefix("Prime numbers generated: [").and_then(|it| it.strip_suffix(']'));
    let mut found = Vec::from_iter(list.expect(last).split(", ").map(|n| n.parse().unwrap()));
    found.sort_unstable();
    assert!(found.is_sorted_by(|a, b| a < b), "a number repeats in {last}");
    found
}

#[test]
fn finds_five_primes_up_to_fifteen_by_default() {
    let found = found("");
    assert!(
        found.len() == 5 && found.iter().all(|n| [2, 3, 5, 7, 11, 13].contains(n)),
        "{found:?}"
    );
}

#[test]
fn finds_every_prime_of_a_range_that_includes_its_maximum() {
    assert_eq!(found("--max 2 --count 1"), [2]);
    assert_eq!(found("--max 13 --count 6 --runtime multi"), [2, 3, 5, 7, 11, 13]);
}

#[test]
fn a_seed_gives_the_same_run_on_both_runtimes() {
    let run = |seed, runtime| {
        narration(&format!("--max 500 --count 30 --seed {seed} --runtime {runtime}"))
    };
    for seed in 0..5 {
        assert_eq!(run(seed, "single"), run(seed, "multi"), "seed {seed}");
    }
    assert_ne!(found("--max 1000000 --seed 1"), found("--max 1000000 --seed 2"));
}

#[test]
fn narrates_each_number_and_its_verdict() {
    let narration = narration("--seed 7");
    let lines = Vec::from_iter(narration.lines());
    let [_, steps @ .., _] = &lines[..] else { panic!("{narration}") };
    assert!(steps.len() >= 10, "{narration}");
    for step in steps.chunks(2) {
        let n = step[0].strip_prefix("generator: drew ").expect(step[0]);
        assert!(step[1].starts_with(&format!("checker:   {n} is ")), "{step:?}");
    }
}

#[test]
fn a_huge_range_is_no_harder() {
    for max in ["1000000000000", LARGEST] {
        assert_eq!(found(&format!("--max {max}")).len(), 5);
    }
}

#[test]
fn bad_input_is_refused_with_its_reason() {
    for (arguments, reason) in [
        ("--count 7", "more primes than there are up to 15, which is 6"),
        (&format!("--count {LARGEST}"), "up to 15, which is 6"),
        (&format!("--count {LARGEST} --max {LARGEST}"), "the limit of 100000"),
        ("--count 0", "invalid value '0' for '--count"),
        ("--max 0", "up to 0, which is 0"),
        ("--max 1 --count 1", "up to 1, which is 0"),
        ("--max 18446744073709551616", "too large"),
        ("--seed x", "invalid value 'x' for '--seed"),
        ("--runtime both", "possible values: single, multi"),
    ] {
        let output = primes(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{arguments}: {stderr}");
        assert!(output.stdout.is_empty() && stderr.contains(reason), "{arguments}: {stderr}");
    }
}

#[test]
fn a_closed_pipe_ends_the_run_without_a_panic() {
    let mut command = primes("--max 1000000 --count 5000");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && !stderr.contains("panicked"), "{stderr}");
}
