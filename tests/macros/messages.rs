//! The forms of `#[derive(Message)]`.

use agentbus::{Codec, Message, Result};
use serde::{Deserialize, Serialize};

fn replies_with<M: Message<Reply = R>, R>(_: M) {}

#[test]
fn any_owned_type_is_a_message_that_names_its_reply() {
    #[derive(Message)]
    struct Unit;

    #[derive(Message)]
    #[message(reply = Result<Vec<(u8, String)>, String>)]
    enum Query {
        All,
    }

    #[derive(Message)]
    #[message(reply = [T; N])]
    struct Repeat<T, const N: usize = 2>(T)
    where
        T: Copy;

    #[derive(Message)]
    #[message(reply = Option<Self>)]
    struct Echo<T>(T);

    replies_with::<_, ()>(Unit);
    replies_with::<_, Result<Vec<(u8, String)>, String>>(Query::All);
    replies_with::<_, [u8; 3]>(Repeat::<u8, 3>(1));
    replies_with::<_, Option<Echo<u8>>>(Echo(1));
    assert!(Unit::WIRE.is_none());
}

#[test]
fn wire_name_comes_with_json_unless_another_codec_is_named() -> Result<()> {
    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "text.v1", reply = bool)]
    struct Text(u8);

    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "packed.v1")]
    #[message(codec = "bincode")]
    struct Packed(u8);

    let (text, packed) = (Text::WIRE.unwrap(), Packed::WIRE.unwrap());
    assert_eq!((text.name(), text.codec()), ("text.v1", Codec::Json));
    assert_eq!((packed.name(), packed.codec()), ("packed.v1", Codec::Bincode));
    assert_eq!(text.encode_reply(&true)?, b"true");
    assert_eq!(packed.decode(&packed.encode(&Packed(7))?)?.0, 7);
    Ok(())
}

#[test]
fn generic_message_may_have_a_wire_name() -> Result<()> {
    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "echo", reply = Vec<T>)]
    struct Echo<T>(T);

    assert_eq!(Echo::WIRE.unwrap().encode(&Echo(7))?, b"7");
    Ok(())
}
