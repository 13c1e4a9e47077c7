//! `peers <peer> <workload> --threads 1|2 [--n N]` prints one JSON line. See WORKLOADS.md.

mod common;
mod floor;
mod peer_actix;
mod peer_elfo;
mod peer_kameo;
mod peer_kompact;
mod peer_ractor;
mod peer_stakker;
mod peer_tokio;

use common::on_tokio;

const USAGE: &str = "usage: peers <tokio|ractor|kameo|actix|actix-split|kompact|elfo|stakker|floor> \
<ask|tell|ping_pong|ring|fan_out|fan_out_native|sessions|spawn|cpu|nested|waiting> \
--threads 1|2 [--n N]";

/// Exit status 2 means bad arguments, or a combination that does not exist.
fn unsupported(why: &str) -> ! {
    eprintln!("{why}");
    std::process::exit(2)
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [peer, workload, options @ ..] = &args[..] else { unsupported(USAGE) };
    let (mut n, step): (u64, u64) = match workload.as_str() {
        "ask" => (1_000_000, 1),
        "tell" => (3_000_000, common::WINDOW),
        "ping_pong" | "ring" => (2_000_000, 1),
        "fan_out" | "fan_out_native" => (2_000, common::WINDOW / common::SUBSCRIBERS),
        "nested" => (250_000, 1),
        "sessions" | "waiting" => (10_000, 1),
        "spawn" => (200_000, 1_000),
        "cpu" => (25_600, common::CPU_AGENTS),
        "default_topic" => unsupported("no Rust peer routes by topic; compare with ping_pong"),
        _ => unsupported(USAGE),
    };
    let mut threads = 1;
    for option in options.chunks(2) {
        match (option[0].as_str(), option.get(1).and_then(|v| v.parse::<u32>().ok())) {
            ("--threads", Some(v @ 1..=2)) => threads = v as usize,
            ("--n", Some(v @ 1..)) => n = u64::from(v).next_multiple_of(step),
            _ => unsupported(USAGE),
        }
    }
    let name = workload.clone();
    let waits = matches!(workload.as_str(), "nested" | "waiting");
    let outcome = match peer.as_str() {
        "tokio" => on_tokio(peer_tokio::Tokio, name, threads, n),
        "ractor" => on_tokio(peer_ractor::Ractor { waits }, name, threads, n),
        "kameo" => on_tokio(peer_kameo::Kameo, name, threads, n),
        "actix" => peer_actix::run(name, threads, n, false),
        "actix-split" if threads == 2 => peer_actix::run(name, threads, n, true),
        "kompact" => peer_kompact::run(name, threads, n),
        "elfo" => peer_elfo::run(name, threads, n),
        "stakker" if threads == 1 => peer_stakker::run(workload, n),
        "floor" if threads == 1 => floor::run(workload, n),
        _ => unsupported(USAGE),
    };
    let bytes =
        outcome.bytes_per_agent.map_or(String::new(), |b| format!(r#","bytes_per_agent":{b}"#));
    println!(
        r#"{{"peer":"{peer}","workload":"{workload}","threads":{threads},"ops":{},"seconds":{:.6},"ops_per_second":{:.0}{bytes}}}"#,
        outcome.ops,
        outcome.seconds,
        outcome.ops as f64 / outcome.seconds,
    );
}
