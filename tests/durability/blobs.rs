//! Long texts that are stored apart from their state.

use std::collections::BTreeMap;

use agentbus::Blob;
use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixtures::*;

/// Its state has whatever keys it is given.
#[derive(Default, Serialize, Deserialize)]
struct Album(BTreeMap<String, Value>);

/// Sets a key, or with null removes it.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Put")]
struct Put(String, Value);

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Show", reply = Option<Value>)]
struct Show(String);

#[agent(state)]
impl Album {
    #[handler]
    async fn put(&mut self, Put(key, value): Put, _: &Context) -> Result<()> {
        self.0.insert(key, value);
        self.0.retain(|_, value| !value.is_null());
        if self.0.contains_key("fail") { Err(Error::other("refused")) } else { Ok(()) }
    }

    #[handler(query)]
    async fn show(&self, Show(key): Show, _: &Context) -> Result<Option<Value>> {
        Ok(self.0.get(&key).cloned())
    }
}

async fn stopped(world: &World) -> Result<Runtime> {
    let runtime = world.bare(Runtime::builder());
    runtime.register("album", |_| Album::default()).durable().await.map(|()| runtime)
}

async fn running(world: &World) -> Result<Runtime> {
    let runtime = stopped(world).await?;
    runtime.start().await.map(|()| runtime)
}

/// It takes two notes, and the cut between them falls within an escape or a character.
fn long(word: &str) -> Value {
    json!(Blob::from(format!("{word}{}", "é\"\\\n".repeat(34_000))))
}

async fn put(runtime: &Runtime, key: &str, value: Value) -> Result<()> {
    runtime.send(Put(key.into(), value), "album/1").await
}

#[test]
fn blobs_come_back_after_a_crash_and_from_a_backup() {
    in_every_world(async |world| {
        let runtime = running(&world).await?;
        let lookalike = json!([{ "offset": 1, "id": "0", "chunks": 1 }]);
        let expected = json!({ "$blobs": lookalike, "a": long("ab"), "b": long("ab"), "small": { "$blob": 7 } });
        put(&runtime, "a", long("replaced")).await?;
        for (key, value) in expected.as_object().unwrap() {
            put(&runtime, key, value.clone()).await?;
        }
        put(&runtime, "fail", long("rolled back")).await.unwrap_err();
        assert!(runtime.send(Show("b".into()), "album/1").await? == Some(long("ab")));
        let mut archive = Vec::new();
        runtime.operations().backup(&mut archive).await?;
        drop(runtime);
        assert!(running(&world).await?.save_agent_state("album/1").await? == expected);

        let elsewhere = world.elsewhere();
        elsewhere.on_disk(Runtime::builder()).restore(std::io::Cursor::new(archive)).await?;
        assert!(running(&elsewhere).await?.save_agent_state("album/1").await? == expected);
        Ok(())
    });
}

#[test]
fn a_blob_is_stored_once_for_as_long_as_the_state_has_it() {
    in_paused_worlds(async |world| {
        let stored = async |runtime: Runtime| {
            runtime.close().await?;
            let store = world.disk.store();
            store.recover().await.unwrap();
            let contents = store.contents().await.unwrap();
            assert!(contents.states.iter().all(|(_, state)| state.json.len() < 500));
            store.close().await.unwrap();
            Ok::<_, Error>(contents.notes.iter().map(|it| it.body.len()).sum::<usize>() / 270_000)
        };
        for (key, value, blobs) in [
            ("a", long("a"), 1),
            ("b", long("a"), 1),
            ("c", long("c"), 2),
            ("a", Value::Null, 2),
            ("b", json!(1), 1),
        ] {
            let runtime = running(&world).await?;
            put(&runtime, key, value).await?;
            assert_eq!(stored(runtime).await?, blobs, "{key}");
        }
        let (snapshot, elsewhere) = (stopped(&world).await?.snapshot().await?, world.elsewhere());
        let copy = stopped(&elsewhere).await?;
        copy.restore(&snapshot).await?;
        copy.start().await?;
        assert!(copy.send(Show("c".into()), "album/1").await? == Some(long("c")));

        let runtime = running(&world).await?;
        runtime.forget("album/1").await?;
        assert_eq!(stored(runtime).await?, 0);
        Ok(())
    });
}
