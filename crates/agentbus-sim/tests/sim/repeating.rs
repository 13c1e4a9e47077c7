//! The same seed and the same model replies give the same results.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use agentbus::{Runtime, async_trait};
use agentbus_llm::{Call, ChatResponse, Model, ModelClient};

use crate::town::{model, plain_town, results, steady_model, town};

#[test]
fn results_depend_on_the_seed_and_not_on_the_runtime_or_its_threads() {
    let on = |threads, runtime: fn() -> Runtime, seed| {
        let mut tokio = tokio::runtime::Builder::new_multi_thread();
        let tokio = tokio.worker_threads(threads).enable_time().build().unwrap();
        tokio.block_on(async { results(town(runtime(), steady_model()).seed(seed)).await })
    };
    let expected = on(1, Runtime::single_threaded, 1);
    for table in ["core_chat", "core_env_action", "core_failure", "economy_statistics", "luck"] {
        assert!(expected.contains_key(&format!("{table}.00.jsonl")), "{table}");
    }
    for threads in [1, 2, 8] {
        assert_eq!(on(threads, Runtime::multi_threaded, 1), expected);
    }
    assert_ne!(on(1, Runtime::single_threaded, 2)["luck.00.jsonl"], expected["luck.00.jsonl"]);
}

/// Answers each call sooner than the one before, so that the highest ids finish first.
struct Quickening(Model, AtomicU64);

#[async_trait]
impl ModelClient for Quickening {
    fn name(&self) -> &str {
        "quickening"
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, agentbus_llm::Error> {
        tokio::time::sleep(Duration::from_millis(self.1.fetch_sub(7, Relaxed))).await;
        ModelClient::complete(&self.0, call).await
    }
}

#[tokio::test(start_paused = true)]
async fn results_do_not_depend_on_the_order_in_which_turns_end() {
    let expected = results(plain_town()).await;
    for at_once in [1, 5, 100] {
        let model = Model::new(Quickening(steady_model(), AtomicU64::new(5000)));
        let town = town(Runtime::multi_threaded(), model).max_concurrent(at_once);
        assert_eq!(results(town).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_recording_repeats_a_run_whose_model_never_says_the_same_twice() {
    let (recording, calls) = (tempfile::NamedTempFile::new().unwrap(), AtomicU64::new(0));
    let live = model(move || calls.fetch_add(1, Relaxed).to_string()).record(&recording).unwrap();
    let expected = results(town(Runtime::multi_threaded(), live)).await;
    let replayed = town(Runtime::single_threaded(), Model::replay(&recording).unwrap());
    assert_eq!(results(replayed).await, expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn releasing_agents_between_their_turns_changes_nothing() {
    let few = town(Runtime::multi_threaded(), steady_model()).max_resident("villager", 3);
    assert_eq!(results(few).await, results(plain_town()).await);
}
