//! What becomes of a message that fails with no caller to tell.

use agentbus::prelude::*;
use futures_util::StreamExt;

use crate::harness::*;

#[test]
fn dead_letter_has_the_delivery_the_reason_and_the_untouched_message() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let mut letters = runtime.dead_letters();
        runtime.tell(Stray(7), "a/1").sender("b/1").message_id("mine").await?;
        let letter = letters.next().await.unwrap();
        let delivery = letter.delivery();
        assert_eq!((delivery.sender(), delivery.recipient()), (Some(&id("b/1")), Some(&id("a/1"))));
        assert_eq!((delivery.message_id().as_str(), delivery.is_request()), ("mine", false));
        assert_eq!(letter.reason().kind(), ErrorKind::Unhandled);
        assert!(letter.type_name().ends_with("Stray"));
        assert_eq!(letter.into_payload().unwrap().downcast_ref(), Some(&Stray(7)));
        Ok(())
    });
}

#[test]
fn each_failing_subscriber_gets_its_own_dead_letter() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["a", "b"]).await?;
        runtime.publish(script().fail("bad"), "news/1").await?;
        runtime.stop_when_idle().await.unwrap_err();
        for letter in dead_letters(&runtime) {
            let delivery = letter.delivery();
            log.push(format!("{} {}", delivery.topic().unwrap(), delivery.recipient().unwrap()));
            assert!(letter.reason().may_have_run());
            assert!(letter.into_payload().is_none(), "the handler took it");
        }
        assert_eq!(log.take_sorted(), ["news/1 a/1", "news/1 b/1"]);
        Ok(())
    });
}

#[test]
fn failure_of_an_abandoned_request_is_a_dead_letter() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let [gate] = gates();
        drop(begin(runtime.send(script().wait(&gate).fail("too late"), "a/1")).await);
        gate.open();
        let letter = runtime.dead_letters().next().await.unwrap();
        assert!(letter.delivery().is_request());
        assert!(letter.reason().to_string().contains("too late"), "{letter:?}");
        Ok(())
    });
}

#[test]
fn newest_dead_letters_are_kept_and_the_rest_counted() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, _) =
            setup.running_with(|| Runtime::builder().dead_letter_capacity(3)).await?;
        let letters = runtime.dead_letters();
        for n in 0..10 {
            runtime.tell(Stray(n), "a/1").await?;
        }
        runtime.stop_when_idle().await.unwrap_err();
        assert_eq!(letters.lost(), 7);
        let kept = dead_letters(&runtime).into_iter().map(|letter| letter.into_payload().unwrap());
        let kept = Vec::from_iter(kept.map(|payload| payload.downcast::<Stray>().unwrap().0));
        assert_eq!(kept, [7, 8, 9]);
        Ok(())
    });
}

#[test]
fn stream_ends_after_close_once_all_are_read() {
    everywhere(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        let counting = begin(runtime.dead_letters().count()).await;
        runtime.tell(Add(1), "a/1").await?;
        runtime.tell(Add(1), "b/1").await?;
        runtime.close().await?;
        assert_eq!(counting.await, 2);
        Ok(())
    });
}

#[test]
fn message_that_no_stream_could_read_is_dropped_so_that_nobody_waits_on_it() {
    #[derive(Message)]
    struct Holding(#[expect(dead_code)] tokio::sync::oneshot::Sender<()>);

    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        for has_stream in [false, true] {
            let letters = has_stream.then(|| runtime.dead_letters());
            let (sender, receiver) = tokio::sync::oneshot::channel();
            runtime.tell(Holding(sender), "a/1").await?;
            runtime.idle().await.unwrap_err();
            drop(letters);
            assert!(receiver.await.is_err());
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Unhandled]);
        }
        Ok(())
    });
}
