//! The reads that many agents make at once.

use std::sync::Arc;

use agentbus::store::{Note, State};
use agentbus::{AgentId, MessageId, Result};
use agentbus_cluster::PartitionId;
use tokio_postgres::Row;

use super::text::{about, id_of, unescape, unescape_json};
use crate::batcher::Batcher;
use crate::server::{Connection, column};

pub(super) struct Reads {
    pub(super) mail: Batcher<(String, i32, i64, String)>,
    pub(super) first_due: Batcher<(i32,)>,
    one_mail: Batcher<(String, i32, i64, bool)>,
    state: Batcher<(String,)>,
    notes: Batcher<(String, String)>,
}

impl Reads {
    pub(super) fn new(connection: &Arc<Connection>) -> Self {
        Self {
            mail: Batcher::new(connection, "read_mail"),
            first_due: Batcher::new(connection, "find_due"),
            one_mail: Batcher::new(connection, "find_mail"),
            state: Batcher::new(connection, "find_state"),
            notes: Batcher::new(connection, "find_notes"),
        }
    }

    /// Its tries and its body, which are null if it has gone.
    pub(super) async fn find_mail(
        &self,
        partition: &PartitionId,
        row: i64,
        wants_body: bool,
    ) -> Result<Row> {
        self.one_mail
            .read((partition.agent_type().to_owned(), partition.number().into(), row, wants_body))
            .await
    }

    pub(super) async fn state(&self, agent: &AgentId) -> Result<Option<State>> {
        let row = self.state.read((id_of(agent),)).await?;
        let found = column::<Option<i64>>(&row, 0)?.zip(column::<Option<&str>>(&row, 1)?);
        Ok(found.map(|(version, json)| State {
            version: version as u32,
            json: unescape_json(json).into(),
        }))
    }

    pub(super) async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
        let row = self.notes.read((id_of(agent), about(agent, message))).await?;
        let Some(names) = column::<Option<Vec<&str>>>(&row, 0)? else { return Ok(Vec::new()) };
        let (holders, times, bodies): (Vec<Option<&str>>, Vec<i64>, Vec<Vec<u8>>) =
            (column(&row, 1)?, column(&row, 2)?, column(&row, 3)?);
        let note = |(((name, holder), expires), body): (((_, Option<_>), i64), _)| {
            let (name, holder) =
                (unescape(name), holder.map(|it| unescape(it).parse()).transpose()?);
            Ok(Note {
                agent: agent.clone(),
                message: message.clone(),
                name,
                holder,
                expires: expires as u64,
                body,
            })
        };
        names.into_iter().zip(holders).zip(times).zip(bodies).map(note).collect()
    }
}
