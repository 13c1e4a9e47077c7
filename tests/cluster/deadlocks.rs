//! Handlers that wait for each other are found wherever they live, and no others.

use agentbus::prelude::*;

use crate::fixtures::*;

const PAIRS: [[&str; 2]; 4] = [
    ["a/x", "b/x"],
    ["a/y", "durable.b/y"],
    ["durable.a/z", "durable.b/z"],
    ["durable.a/v", "durable.a/w"],
];

async fn two_workers(cluster: &Cluster) -> Result<[Runtime; 2]> {
    Ok([
        cluster.worker("one", &["a", "durable.a"]).await?,
        cluster.worker("two", &["b", "durable.b"]).await?,
    ])
}

fn ask(steps: Act, to: &str) -> Step {
    Step::Ask(steps, to.to_owned())
}

#[test]
fn request_that_comes_back_is_a_deadlock() {
    in_a_cluster(async |cluster| {
        let [one, _two] = two_workers(&cluster).await?;
        for [a, b] in PAIRS {
            let cycle = one.send(act([ask(act([ask(act([]), a)]), b)]), a).await;
            assert_fails(cycle, ErrorKind::Deadlock, &[&format!("{a} -> {b} -> {a}")]);
        }
        // The request that has not begun stays within one worker.
        let cycle = act([ask(act([ask(act([ask(act([]), "a/1")]), "a/2")]), "b/1")]);
        assert_fails(
            one.send(cycle, "a/1").await,
            ErrorKind::Deadlock,
            &["a/2 -> a/1 -> b/1 -> a/2"],
        );
        Ok(())
    });
}

#[test]
fn of_two_requests_that_cross_one_is_a_deadlock_and_the_other_is_answered() {
    in_a_cluster(async |cluster| {
        let [one, two] = two_workers(&cluster).await?;
        for [a, b] in PAIRS {
            let cross = |from, to| act([note(from), wait_for(to), ask(see(1), to)]);
            match tokio::join!(one.send(cross(a, b), a), two.send(cross(b, a), b)) {
                (Ok(_), failed) | (failed, Ok(_)) => {
                    assert_fails(failed, ErrorKind::Deadlock, &[a, b])
                }
                both => panic!("{both:?}"),
            };
            assert_eq!([seen(&one, a).await?, seen(&one, b).await?].concat(), [1]);
        }
        Ok(())
    });
}

#[test]
fn agent_that_has_given_up_its_request_can_be_asked_by_the_callee() {
    in_a_cluster(async |cluster| {
        let [one, _two] = two_workers(&cluster).await?;
        for [a, b] in PAIRS {
            let (begun, gone, done) =
                (format!("{b} has begun"), format!("{a} has gone"), format!("{b} is done"));
            let slow = act([note(&begun), wait_for(&gone), ask(see(1), a), note(&done)]);
            let first = begin(
                one.send(act([Step::AskUntil(slow, b.into(), begun), note(&gone), wait_for(a)]), a),
            )
            .await;
            // The callee's request is late, and searches for a cycle.
            cluster.diary.until(&gone).await;
            tokio::time::sleep(SECOND / 4).await;
            cluster.diary.note(a);
            first.await?;
            cluster.diary.until(&done).await;
        }
        Ok(())
    });
}
