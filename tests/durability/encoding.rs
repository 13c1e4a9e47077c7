//! Whatever is encoded comes back equal, or is refused before it is acknowledged.

use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixtures::*;

#[derive(Clone, Debug, Default, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Readings")]
struct Readings {
    peaks: Vec<Option<f64>>,
    cleared: Option<Option<u8>>,
    wide: u128,
    nested: Value,
}

/// What a [`Gauge`] is to put in its state. Most of it could not be in a message.
#[derive(Clone, Copy, Message, Serialize, Deserialize)]
#[message(wire = "Set", reply = Readings)]
enum Set {
    Nothing,
    Infinite,
    NotANumber,
    Cleared,
    Deep(u32),
    Exact,
    Effect,
}

fn exact() -> Readings {
    let peaks = [Some(0.1 + 0.2), Some(f64::MIN_POSITIVE), Some(1.0715660391465826e-75), None];
    let nested = json!([{ "$integer": "100000000000000000000" }, { "$$integer": "1" }]);
    Readings { peaks: peaks.into(), wide: u128::MAX - 1, nested, ..Readings::default() }
}

/// Its state, and what its sensor reads once that has been used.
#[derive(Default)]
struct Gauge(Readings, Option<f64>);

#[agent]
impl Gauge {
    #[handler]
    async fn set(&mut self, set: Set, ctx: &Context) -> Result<Readings> {
        let before = self.0.clone();
        match set {
            Set::Nothing => {}
            Set::Infinite => self.0.peaks = vec![None, Some(f64::INFINITY)],
            Set::NotANumber => self.0.peaks = vec![Some(f64::NAN)],
            Set::Cleared => self.0.cleared = Some(None),
            Set::Deep(depth) => {
                self.0.nested = (0..depth).fold(Value::Null, |it, _| Value::Array(vec![it]));
            }
            Set::Exact => self.0 = exact(),
            Set::Effect => {
                let measure = async |_| Ok(self.1.replace(1.0).unwrap_or(f64::NAN));
                self.0.peaks = vec![Some(ctx.effect("measure", measure).await?)];
            }
        }
        Ok(before)
    }

    #[handler]
    async fn replace(&mut self, readings: Readings, _: &Context) {
        self.0 = readings;
    }
}

fn gauges(runtime: &Runtime) -> agentbus::Registration<'_, Gauge> {
    runtime.register("gauge", |_| Gauge::default()).behavior(|behavior| {
        behavior.state(|gauge| &mut gauge.0);
    })
}

async fn running(world: &World) -> Result<Runtime> {
    let runtime = world.bare(Runtime::builder());
    gauges(&runtime).durable().await?;
    runtime.start().await.map(|()| runtime)
}

#[test]
fn state_that_would_come_back_changed_is_refused_with_its_path() {
    in_every_world(async |world| {
        let runtime = running(&world).await?;
        runtime.send(Set::Exact, "gauge/x").await?;
        for (set, cause) in [
            (Set::Infinite, "`peaks[1]`"),
            (Set::NotANumber, "NaN"),
            (Set::Cleared, "`cleared`"),
            (Set::Deep(200), "read back"),
            (Set::Deep(1_000), "nested"),
        ] {
            assert_fails(runtime.send(set, "gauge/x").await, ErrorKind::State, &[cause]);
        }
        drop(runtime);
        assert_eq!(running(&world).await?.send(Set::Nothing, "gauge/x").await?, exact());
        Ok(())
    });
}

#[test]
fn message_that_would_come_back_changed_is_refused_at_the_send() {
    in_every_world(async |world| {
        let runtime = running(&world).await?;
        let infinite = Readings { peaks: vec![Some(f64::NEG_INFINITY)], ..exact() };
        assert_fails(runtime.tell(infinite, "gauge/x").await, ErrorKind::Codec, &["`peaks[0]`"]);
        runtime.tell(exact(), "gauge/x").await?;
        assert_eq!(runtime.send(Set::Nothing, "gauge/x").await?, exact());
        Ok(())
    });
}

#[test]
fn result_of_an_effect_that_cannot_be_stored_does_not_spoil_its_id() {
    in_every_world(async |world| {
        let runtime = running(&world).await?;
        let refused = runtime.send(Set::Effect, "gauge/x").message_id("a").await;
        assert_fails(refused, ErrorKind::Codec, &["NaN"]);
        runtime.send(Set::Effect, "gauge/x").message_id("a").await?;
        assert_eq!(runtime.send(Set::Nothing, "gauge/x").await?.peaks, [Some(1.0)]);
        Ok(())
    });
}

#[test]
fn agent_whose_state_cannot_be_saved_is_not_released() {
    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        gauges(&runtime).await?;
        runtime.start().await?;
        runtime.send(Set::NotANumber, "gauge/x").await?;
        assert_fails(runtime.release("gauge/x").await, ErrorKind::State, &["`peaks[0]`", "NaN"]);
        assert!(runtime.send(Set::Nothing, "gauge/x").await?.peaks[0].unwrap().is_nan());
        Ok(())
    });
}

#[test]
fn wide_integer_is_kept_exactly_through_saved_state() {
    everywhere(async |setup| {
        let [from, to] = [(); 2].map(|()| setup.build(Runtime::builder()));
        for runtime in [&from, &to] {
            gauges(runtime).await?;
            runtime.start().await?;
        }
        from.send(Set::Exact, "gauge/x").await?;
        let text = json!(from.save_state().await?).to_string();
        to.load_state(serde_json::from_str(&text).unwrap()).await?;
        assert_eq!(to.send(Set::Nothing, "gauge/x").await?, exact());
        Ok(())
    });
}

#[test]
fn state_nested_100_000_deep_is_an_error() {
    /// Dropping it would recurse too.
    #[derive(Default, Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>, u8);
    impl Drop for Chain {
        fn drop(&mut self) {
            while let Some(mut next) = self.0.take() {
                self.0 = next.0.take();
            }
        }
    }
    #[agent(state)]
    impl Chain {
        #[handler]
        async fn grow(&mut self, _: Later, _: &Context) {
            *self = (0..100_000).fold(Chain(None, 0), |it, _| Chain(Some(Box::new(it)), 0));
        }
    }
    in_local_worlds(async |world| {
        let runtime = world.bare(Runtime::builder());
        runtime.register("chain", |_| Chain::default()).durable().await?;
        runtime.start().await?;
        assert_fails(runtime.send(Later, "chain/x").await, ErrorKind::State, &["512 deep"]);
        Ok(())
    });
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Payment {
    Card { cents: u32 },
    Voucher { cents: u32, code: String },
    Small(u32),
    Large(u64),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Wide { amount: i128 },
}

#[derive(Serialize, Deserialize)]
struct Deposit {
    #[serde(flatten)]
    payment: Payment,
}

#[derive(Default, Message, Serialize, Deserialize)]
#[message(wire = "Invoice")]
struct Invoice {
    payments: Vec<Payment>,
    by_place: std::collections::BTreeMap<(u8, u8), u8>,
    tagged: Option<Tagged>,
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    shown: Vec<String>,
    deposit: Option<Deposit>,
}

#[test]
fn part_that_json_cannot_hold_or_would_turn_into_another_variant_is_named() {
    let encode = |invoice| Invoice::WIRE.unwrap().encode(&invoice);
    let paid =
        |payment| Invoice { payments: vec![Payment::Small(1), payment], ..Invoice::default() };
    let deposit = Some(Deposit { payment: Payment::Voucher { cents: 5, code: "x".into() } });
    for (invoice, words) in [
        (Invoice { deposit, ..Invoice::default() }, ["`deposit`", "`2 fields` into `1 fields`"]),
        (paid(Payment::Voucher { cents: 5, code: "x".into() }), ["`payments[..]`", "cents, code"]),
        (paid(Payment::Large(5)), ["`payments[..]`", "`u64` into `u32`"]),
        (Invoice { by_place: [((1, 2), 3)].into(), ..Invoice::default() }, ["`by_place", "key"]),
        (
            Invoice { tagged: Some(Tagged::Wide { amount: 1 }), ..Invoice::default() },
            ["`tagged", "i128"],
        ),
    ] {
        assert_fails(encode(invoice), ErrorKind::Codec, &words);
    }
    for payment in [Payment::Card { cents: 5 }, Payment::Large(1 << 40)] {
        encode(Invoice { shown: vec!["total".into()], ..paid(payment) }).unwrap();
    }
}
