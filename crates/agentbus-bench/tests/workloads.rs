//! Each workload runs at a small size. The program checks the checksum itself.

use std::process::{Command, Output};

fn bench(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_agentbus-bench")).args(arguments).output().unwrap()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the benchmarks read /proc")]
fn every_workload_does_its_number_of_operations() {
    for (workload, operations) in [
        ("ask", 10),
        ("tell", 10_000),
        ("ping_pong", 10),
        ("ring", 10),
        ("fan_out", 10_000),
        ("fan_out_native", 10_000),
        ("sessions", 2_000),
        ("spawn", 1_000),
        ("cpu", 64),
        ("nested", 40),
        ("waiting", 500),
        ("default_topic", 10),
    ] {
        for threads in ["1", "2"] {
            let output = bench(&["agentbus", workload, "--threads", threads, "--n", "10"]);
            assert!(output.status.success(), "{workload}: {output:?}");
            let line: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!((&line["workload"], &line["ops"]), (&workload.into(), &operations.into()));
            assert_eq!(line.get("bytes_per_agent").is_some(), workload == "spawn");
        }
    }
}

#[test]
fn a_combination_that_does_not_exist_gives_status_2() {
    for arguments in [&["actix", "ask"][..], &["agentbus", "nap"], &["agentbus", "ask", "--n", "0"]]
    {
        assert_eq!(bench(arguments).status.code(), Some(2), "{arguments:?}");
    }
}
