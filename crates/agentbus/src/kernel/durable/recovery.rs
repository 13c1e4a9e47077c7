//! Claims the store, and takes up what an earlier runtime left in it.

use std::sync::Arc;

use super::batch::Batch;
use super::format;
use super::job::StoredMessage;
use super::writer::consult;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::agent_type::AgentType;
use crate::kernel::cell::{Cell, Limit};
use crate::kernel::core::Core;
use crate::kernel::envelope::{Envelope, Header};
use crate::letter::{Letter, shorten};
use crate::payload::Payload;
use crate::store::{Change, Mail};

impl Core {
    /// Connects the transport and opens the store, if there are any and that has not been done.
    pub(crate) async fn recover(self: &Arc<Self>) -> Result<()> {
        self.connect().await?;
        let Some(durability) = &self.durability else { return Ok(()) };
        self.lifecycle.check_open()?;
        let recover = async || {
            self.ensure_workers()?;
            let host = self.scheduler.host.get().ok_or_else(Error::closed)?;
            let recovered = consult("open", durability.writer.store.recover()).await?;
            self.restore_rules(&recovered.subscriptions)?;
            let mut unclaimed = durability.unclaimed.lock();
            for mail in recovered.mail {
                unclaimed.entry(mail.recipient.agent_type().to_owned()).or_default().push(mail);
            }
            drop(unclaimed);
            durability.writer.open(recovered.last_number, host);
            self.watch_reminders()
        };
        durability.recovered.get_or_try_init(recover).await.copied()
    }

    /// Calls `register`, and gives the new type its recovered mail before it can get any other.
    pub(in crate::kernel) fn register_and_claim(
        &self,
        name: &str,
        kind: &Arc<AgentType>,
        register: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(durability) = &self.durability else { return register() };
        let queue = durability.writer.lock();
        let mut unclaimed = durability.unclaimed.lock();
        if let Some(mail) = unclaimed.get(name).filter(|_| !kind.is_durable) {
            let count = mail.len();
            let text = format!(
                "the store has {count} unfinished messages for the type `{name}`, so it must be \
                 registered as `durable`"
            );
            return Err(Error::new(ErrorKind::InvalidOption, text));
        }
        register()?;
        let mail = unclaimed.remove(name).into_iter().flatten();
        let damaged: Vec<_> = mail.filter_map(|mail| post_recovered(kind, mail).err()).collect();
        drop((unclaimed, queue));
        for (Mail { number, recipient, id, body, .. }, reason) in damaged.into_iter().map(|it| *it)
        {
            let mut batch = Batch::of(&recipient).with(Change::RemoveMail(number));
            batch.bury_body(id, body, shorten(&reason));
            self.write_ahead(batch);
            self.collect(&Header::default(), reason.at(&recipient));
        }
        Ok(())
    }

    /// Begins to send the reminders that fell due while the runtime was not running.
    pub(in crate::kernel) fn resume_stored(self: &Arc<Self>) -> Result<()> {
        let Some(durability) = &self.durability else { return Ok(()) };
        for (agent_type, mail) in durability.unclaimed.lock().iter() {
            let messages = mail.len();
            tracing::warn!(target: "agentbus", agent_type, messages, "stored mail waits for its type to be registered");
        }
        self.send_overdue_reminders()
    }
}

fn post_recovered(kind: &Arc<AgentType>, mail: Mail) -> Result<(), Box<(Mail, Error)>> {
    let letter: Letter = match format::decode(&mail.body, format_args!("message {}", mail.id)) {
        Ok(letter) => letter,
        Err(reason) => return Err(Box::new((mail, reason))),
    };
    let header = letter.header(true);
    let payload = Payload::new(StoredMessage::recovered(mail.number, letter, mail.tries, kind));
    let cell = Cell::new(mail.recipient, kind.clone());
    let _ = cell.post(Envelope { payload, header, reply: None }, Limit::None);
    Ok(())
}
