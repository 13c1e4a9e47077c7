//! The counters behind the `metrics` feature.

use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::fixtures::*;

#[test]
fn counters_tell_each_types_traffic() {
    everywhere(async |setup| {
        let recorder = DebuggingRecorder::new();
        // A type's counters are made when it is registered, on this thread.
        let _installed = metrics::set_default_local_recorder(&recorder);
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).subscribe("news").await?;
        for _ in 0..10 {
            runtime.send(script().send(Add(1), "b/x").tell(Add(1), "b/x"), "a/x").await?;
        }
        runtime.publish(Stray(0), "news/x").await?;
        runtime.tell(script().fail("no"), "kept/x").await?;
        runtime.send(script().panic("boom"), "kept/x").await.unwrap_err();
        runtime.send(script().shared(), "kept/x").await?;
        runtime.release("kept/x").await?;
        runtime.idle().await.unwrap_err();

        for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
            let labels = key.key().labels().map(|it| format!("{}={}", it.key(), it.value()));
            if let DebugValue::Counter(count @ 1..) = value {
                log.push(format!("{} {} {count}", String::from_iter(labels), key.key().name()));
            }
        }
        let expected = [
            "agent_type=a agentbus_agents_built_total 1",
            "agent_type=a agentbus_messages_delivered_total 10",
            "agent_type=b agentbus_agents_built_total 1",
            "agent_type=b agentbus_messages_delivered_total 20",
            "agent_type=kept agentbus_agents_built_total 2",
            "agent_type=kept agentbus_agents_crashed_total 1",
            "agent_type=kept agentbus_agents_released_total 1",
            "agent_type=kept agentbus_dead_letters_total 1",
            "agent_type=kept agentbus_messages_delivered_total 4",
            "agent_type=kept agentbus_messages_failed_total 2",
            "agent_type=kept agentbus_messages_skipped_total 1",
        ];
        assert_eq!(log.take_sorted(), expected);
        Ok(())
    });
}
