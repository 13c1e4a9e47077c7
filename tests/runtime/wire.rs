//! Wire names and codecs.

use agentbus::prelude::*;
use agentbus::testing::Probe;
use agentbus::{Codec, Wire};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Greet", reply = String)]
struct Greet {
    name: String,
}

#[derive(Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "Blob", codec = "bincode", reply = u32)]
struct Blob(String);

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Greet")]
struct Impostor;

const GREET: Wire<Greet> = Greet::WIRE.unwrap();
const BLOB: Wire<Blob> = Blob::WIRE.unwrap();

#[test]
fn message_has_a_wire_name_only_if_it_asks_for_one() {
    assert!(Unnamed::WIRE.is_none());
    assert_eq!((GREET.name(), GREET.codec()), ("Greet", Codec::Json));
    assert_eq!((BLOB.name(), BLOB.codec()), ("Blob", Codec::Bincode));
}

#[test]
fn json_carries_message_and_reply_and_survives_added_fields() -> Result<()> {
    let greet = Greet { name: "Ada".into() };
    assert_eq!(GREET.encode(&greet)?, br#"{"name":"Ada"}"#);
    assert_eq!(GREET.decode(br#"{"name":"Ada","age":36}"#)?, greet);
    assert_eq!(GREET.decode_reply(&GREET.encode_reply(&"hi".into())?)?, "hi");
    Ok(())
}

#[test]
fn bincode_layout_is_stable() -> Result<()> {
    assert_eq!(BLOB.encode(&Blob("hi".into()))?, b"\x02hi");
    assert_eq!(BLOB.decode(b"\x02hi")?, Blob("hi".into()));
    assert_eq!(BLOB.encode_reply(&300)?, [251, 44, 1]);
    assert_eq!(BLOB.decode_reply(&[251, 44, 1])?, 300);
    Ok(())
}

#[test]
fn malformed_bytes_are_an_error_that_names_the_type() {
    for bytes in [&b""[..], b"{", b"{}", b"\xff", br#"{"name":"Ada"} x"#] {
        assert_fails(GREET.decode(bytes), ErrorKind::Codec, &["Greet", "Json"]);
    }
    let huge_length = b"\xfd\xff\xff\xff\xff\xff\xff\xff\x7f";
    for bytes in [&b""[..], b"\x05hi", b"\x02hi!", b"\x01\xff", huge_length] {
        assert_fails(BLOB.decode(bytes), ErrorKind::Codec, &["Blob", "Bincode"]);
    }
}

#[test]
fn oversized_message_is_refused_both_ways() {
    let text = "x".repeat((16 << 20) + 1);
    assert_fails(GREET.decode(text.as_bytes()), ErrorKind::Codec, &["limit"]);
    assert_fails(BLOB.encode(&Blob(text)), ErrorKind::Codec, &["limit"]);
}

#[test]
fn two_messages_cannot_share_a_wire_name_in_one_runtime() {
    everywhere(async |setup| {
        let (runtime, other) = (setup.build(Runtime::builder()), setup.build(Runtime::builder()));
        Probe::<Greet>::new().register(&runtime, "first").await?;
        let clash = Probe::<Impostor>::new().register(&runtime, "second").await;
        assert_fails(clash, ErrorKind::DuplicateType, &["\"Greet\"", "Impostor"]);
        Probe::<Greet>::new().register(&runtime, "second").await?;
        Probe::<Impostor>::new().register(&other, "second").await
    });
}

#[test]
fn registered_message_needs_a_wire_name_of_its_own() {
    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        runtime.register_message::<Greet>()?;
        runtime.register_message::<Greet>()?;
        assert_fails(runtime.register_message::<Impostor>(), ErrorKind::DuplicateType, &["Greet"]);
        assert_fails(runtime.register_message::<Unnamed>(), ErrorKind::Codec, &["wire name"]);
        Probe::<Greet>::new().register(&runtime, "greeter").await
    });
}

#[test]
fn refused_registration_claims_no_wire_name() {
    everywhere(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        let taken = Probe::<Impostor>::new().register(&runtime, "a").await;
        assert_fails(taken, ErrorKind::DuplicateType, &["`a`"]);
        Probe::<Greet>::new().register(&runtime, "greeter").await
    });
}

#[test]
fn empty_wire_name_is_refused_at_registration() {
    #[derive(Serialize, Deserialize)]
    struct Nameless;

    impl Message for Nameless {
        type Reply = ();
        const WIRE: Option<Wire<Self>> = Some(Wire::new("", Codec::Json));
    }

    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        let result = Probe::<Nameless>::new().register(&runtime, "probe").await;
        assert_fails(result, ErrorKind::InvalidId, &["Nameless", "empty"]);
        Ok(())
    });
}
