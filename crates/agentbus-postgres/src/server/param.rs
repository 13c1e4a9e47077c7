//! Values on their way to and from the server.

use agentbus::Result;
use agentbus_cluster::error::unreadable;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};

/// A parameter that knows its type, so that its statement need not be prepared.
pub(crate) trait Param: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! params {
    ($($rust:ty => $one:ident, $array:ident;)*) => {$(
        params!(@ $rust => $one);
        params!(@ Option<$rust> => $one);
        params!(@ Vec<$rust> => $array);
        params!(@ Vec<Option<$rust>> => $array);
    )*};
    (@ $rust:ty => $sql:ident) => {
        impl Param for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    };
}

params! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    std::borrow::Cow<'_, str> => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Vec<u8> => BYTEA, BYTEA_ARRAY;
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index)
        .map_err(|cause| unreadable("the server's answer", super::session::describe(&cause)))
}
