//! A handler runs in its sender's span, and the host's own logs come to no harm.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use agentbus::prelude::*;
use futures_util::FutureExt;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Dispatch, Event, Instrument, Span, Subscriber, info, info_span};
use tracing_subscriber::layer::{self, SubscriberExt};
use tracing_subscriber::{Layer, registry};

use crate::harness::*;

fn at_info() -> Dispatch {
    subscriber_at(LevelFilter::INFO)
}

/// Logs the name of the current span.
fn report_span() -> Script {
    script().report(|_| Span::current().metadata().map_or("no span", |span| span.name()))
}

/// A layer that counts lines and open spans.
#[derive(Clone, Default)]
struct Census(Arc<Counts>);

#[derive(Default)]
struct Counts {
    lines: AtomicUsize,
    open: AtomicUsize,
    most_open: AtomicUsize,
}

impl Census {
    fn installed() -> Arc<Counts> {
        tracing::dispatcher::get_default(|it| it.downcast_ref::<Self>().unwrap().0.clone())
    }
}

impl<S: Subscriber> Layer<S> for Census {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        if event.metadata().target() == module_path!() {
            self.0.lines.fetch_add(1, SeqCst);
        }
    }

    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: layer::Context<'_, S>) {
        self.0.most_open.fetch_max(self.0.open.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    fn on_close(&self, _: Id, _: layer::Context<'_, S>) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

#[test]
fn each_of_200_requests_is_handled_in_its_callers_span() {
    without(Remote, ENCODED).subscriber(at_info).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        for _ in 0..200 {
            runtime
                .send(report_span(), "a/x")
                .into_future()
                .instrument(info_span!("caller"))
                .await?;
        }
        let strays = log.take().into_iter().filter(|span| span != "caller").count();
        assert_eq!(strays, 0);
        Ok(())
    });
}

#[test]
fn queued_told_published_and_timed_messages_are_each_handled_in_their_own_senders_span() {
    without(Remote, ENCODED).subscriber(at_info).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let gate = occupy(&runtime, "a/x", script()).await?;
        let queued = runtime.send(report_span(), "a/x").into_future();
        let queued = begin(queued.instrument(info_span!("queued"))).await;
        runtime.tell(report_span(), "a/x").into_future().instrument(info_span!("told")).await?;
        runtime.tell(report_span(), "a/x").await?;
        let published = runtime.publish(report_span(), "a:/x").into_future();
        published.instrument(info_span!("published")).await?;
        runtime
            .tell(report_span(), "a/x")
            .after(MILLISECOND)
            .instrument(info_span!("timed"))
            .await?;
        gate.open();
        queued.await?;
        runtime.idle().await?;
        assert_eq!(log.take(), ["queued", "told", "no span", "published", "timed"]);
        Ok(())
    });
}

#[test]
fn handler_is_still_in_its_senders_span_after_it_has_waited() {
    without(Remote, ENCODED).subscriber(at_info).paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let after = |time| script().sleep(time).followed_by(report_span());
        let slow = runtime.tell(after(MINUTE).shared(), "a/x").into_future();
        slow.instrument(info_span!("slow")).await?;
        let quick = runtime.tell(after(SECOND).shared(), "a/x").into_future();
        quick.instrument(info_span!("quick")).await?;
        runtime.send(after(SECOND), "a/x").into_future().instrument(info_span!("alone")).await?;
        assert_eq!(log.take(), ["quick", "slow", "alone"]);
        Ok(())
    });
}

#[test]
fn span_passes_on_through_a_handler_unless_that_opens_its_own() {
    without(Remote, ENCODED).subscriber(at_info).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let onward =
            script().tell(report_span(), "b/x").send(report_span(), "b/x").then(|ctx, _| {
                let both = async {
                    ctx.tell(report_span(), "b/x").await?;
                    ctx.send(report_span(), "b/x").await
                };
                both.instrument(info_span!("own")).boxed()
            });
        runtime.tell(onward, "a/x").into_future().instrument(info_span!("outer")).await?;
        runtime.idle().await?;
        assert_eq!(log.take(), ["outer", "outer", "own", "own"]);
        Ok(())
    });
}

#[test]
fn info_layer_beside_a_debug_layer_loses_no_line() {
    fn two_layers() -> Dispatch {
        let debug = tracing_subscriber::fmt::layer().with_writer(std::io::sink);
        let info = Census::default().with_filter(LevelFilter::INFO);
        dispatch(registry().with(debug.with_filter(LevelFilter::DEBUG)).with(info))
    }

    matrix().subscriber(two_layers).everywhere(async |setup| {
        let ((runtime, _), census) = (setup.running().await?, Census::installed());
        for _ in 0..100 {
            runtime.tell(Add(1), "a/x").await?;
            info!("told");
        }
        assert_eq!(census.lines.swap(0, SeqCst), 100);
        let line = script().act(|_, _| {
            info!("in a handler");
            Ok(())
        });
        let chatty = line.clone().tell(line.clone(), "b/x").followed_by(line);
        for _ in 0..100 {
            runtime.send(chatty.clone(), "a/x").await?;
            info!("answered");
            runtime.publish(Add(1), "c:/x").await?;
            info!("published");
        }
        runtime.idle().await?;
        assert_eq!(census.lines.load(SeqCst), 500);
        Ok(())
    });
}

#[test]
fn long_one_way_chain_of_handlers_with_their_own_spans_keeps_few_open() {
    let subscribers: [fn() -> Dispatch; 2] = [
        || dispatch(registry().with(Census::default()).with(LevelFilter::INFO)),
        || dispatch(registry().with(Census::default()).with(LevelFilter::DEBUG)),
    ];
    for subscriber in subscribers {
        matrix().subscriber(subscriber).paused(async |setup| {
            let ((runtime, _), census) = (setup.running().await?, Census::installed());
            let hop = async |Count(n), ctx: &Context| {
                let Some(next) = n.checked_sub(1) else { return Ok(()) };
                ctx.tell(Count(next), ctx.id()).into_future().instrument(info_span!("hop")).await
            };
            runtime.register_closure("hop", hop).await?;
            runtime
                .tell(Count(2_000), "hop/x")
                .into_future()
                .instrument(info_span!("root"))
                .await?;
            runtime.idle().await?;
            let most_open = census.most_open.load(SeqCst);
            assert!((1..=200).contains(&most_open), "{most_open} spans were open at once");
            assert_eq!(census.open.load(SeqCst), 0);
            Ok(())
        });
    }
}
