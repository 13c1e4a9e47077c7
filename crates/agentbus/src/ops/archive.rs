//! The file that a backup is.
//!
//! It has [`MAGIC`], the format as four bytes, and then frames. A frame is the length of its body as four bytes, the
//! body, and the CRC-32 of all bytes before as four more. Numbers are little-endian. A body is bincode of a
//! [`Frame`]: one `Begin`, any number of records, and one `End`.

use std::time::SystemTime;

use async_trait::async_trait;
use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};

use crate::codec::Codec;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::seconds::time_of;
use crate::store::{Record, RecordSink};

const MAGIC: &[u8; 17] = b"agentbus archive\n";
const FORMAT: u32 = 1;
/// Twice the largest state.
const MAX_FRAME: usize = 128 << 20;
const BUFFER: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
enum Frame {
    /// With the time in microseconds since 1970, and the store's identity.
    Begin(u64, u128),
    Record(Record),
    End {
        unsaved: usize,
    },
}

/// What an archive holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArchiveSummary {
    /// When the backup began.
    #[serde(with = "crate::seconds")]
    pub time: SystemTime,
    /// The agents that have state.
    pub states: u64,
    /// Unfinished messages.
    pub mail: u64,
    /// Entries of journals: replies, and the results of effects.
    pub journal: u64,
    /// Reminders.
    pub reminders: u64,
    /// Dead letters.
    pub dead_letters: u64,
    /// Subscriptions.
    pub subscriptions: u64,
    /// How many [persistent](crate::Registration::persistent) agents were too busy to save their state, or failed
    /// to. The archive has what they had saved before.
    pub unsaved: usize,
}

impl ArchiveSummary {
    /// Reads a whole archive. It fails with [`State`](ErrorKind::State) if that is cut, damaged or newer.
    pub async fn read(archive: impl AsyncRead + Unpin) -> Result<Self> {
        let mut reader = Reader::begin(archive).await?;
        while reader.next().await?.is_some() {}
        Ok(reader.summary)
    }

    fn new(micros: u64) -> Self {
        let [states, mail, journal, reminders, dead_letters, subscriptions] = [0; _];
        Self {
            time: time_of(micros),
            states,
            mail,
            journal,
            reminders,
            dead_letters,
            subscriptions,
            unsaved: 0,
        }
    }

    fn count(&mut self, record: &Record) {
        match record {
            Record::Identity(_) => {}
            Record::Subscription(_) => self.subscriptions += 1,
            Record::State(..) => self.states += 1,
            Record::Note(_) => self.journal += 1,
            Record::Mail(_) => self.mail += 1,
            Record::Reminder(_) => self.reminders += 1,
            Record::DeadMail(_) => self.dead_letters += 1,
        }
    }
}

pub(super) struct Writer<W> {
    output: BufWriter<W>,
    checksum: Hasher,
    summary: ArchiveSummary,
}

fn unwritable(cause: std::io::Error) -> Error {
    Error::caused(ErrorKind::Other, "cannot write the archive", cause)
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub(super) async fn begin(output: W, micros: u64, identity: u128) -> Result<Self> {
        let (output, summary) =
            (BufWriter::with_capacity(BUFFER, output), ArchiveSummary::new(micros));
        let mut writer = Self { output, checksum: Hasher::new(), summary };
        writer.write(&[MAGIC, &FORMAT.to_le_bytes()[..]].concat()).await?;
        writer.frame(Frame::Begin(micros, identity)).await.map(|()| writer)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        self.output.write_all(bytes).await.map_err(unwritable)
    }

    async fn frame(&mut self, frame: Frame) -> Result<()> {
        let body = Codec::Bincode.encode_within(&frame, MAX_FRAME)?;
        self.write(&(body.len() as u32).to_le_bytes()).await?;
        self.write(&body).await?;
        self.write(&self.checksum.clone().finalize().to_le_bytes()).await
    }

    pub(super) async fn end(mut self, unsaved: usize) -> Result<ArchiveSummary> {
        self.frame(Frame::End { unsaved }).await?;
        self.output.flush().await.map_err(unwritable)?;
        Ok(ArchiveSummary { unsaved, ..self.summary })
    }
}

#[async_trait]
impl<W: AsyncWrite + Unpin + Send> RecordSink for Writer<W> {
    async fn put(&mut self, record: Record) -> Result<(), BoxError> {
        self.summary.count(&record);
        // An output that never waits, as one in memory, would keep the thread.
        tokio::task::consume_budget().await;
        Ok(self.frame(Frame::Record(record)).await?)
    }
}

pub(super) struct Reader<R> {
    input: BufReader<R>,
    checksum: Hasher,
    position: u64,
    pub(super) identity: u128,
    pub(super) summary: ArchiveSummary,
}

pub(super) fn unreadable(cause: impl Into<BoxError>) -> Error {
    Error::caused(ErrorKind::State, "cannot read the archive", cause)
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(super) async fn begin(input: R) -> Result<Self> {
        let (input, summary) = (BufReader::with_capacity(BUFFER, input), ArchiveSummary::new(0));
        let mut reader = Self { input, checksum: Hasher::new(), position: 0, identity: 0, summary };
        if reader.read_up_to(MAGIC.len()).await? != MAGIC {
            return Err(unreadable("it is not an agentbus archive"));
        }
        match reader.number().await? {
            FORMAT => {}
            other => {
                Err(unreadable(format!("it has format {other}, and this release reads {FORMAT}")))?
            }
        }
        let Frame::Begin(micros, identity) = reader.frame().await? else {
            return Err(reader.damaged());
        };
        Ok(Self { identity, summary: ArchiveSummary::new(micros), ..reader })
    }

    fn damaged(&self) -> Error {
        unreadable(format!("it is damaged before byte {}", self.position))
    }

    async fn read_up_to(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len.min(BUFFER));
        (&mut self.input).take(len as u64).read_to_end(&mut bytes).await.map_err(unreadable)?;
        self.checksum.update(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes)
    }

    async fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let bytes = Some(self.read_up_to(len).await?).filter(|it| it.len() == len);
        bytes.ok_or_else(|| {
            unreadable(format!(
                "it is cut off or damaged, as it ends early at byte {}",
                self.position
            ))
        })
    }

    async fn number(&mut self) -> Result<u32> {
        Ok(self.read(4).await?.first_chunk().copied().map_or(0, u32::from_le_bytes))
    }

    async fn frame(&mut self) -> Result<Frame> {
        let len = self.number().await? as usize;
        let body = if len <= MAX_FRAME { self.read(len).await? } else { Err(self.damaged())? };
        if self.checksum.clone().finalize() != self.number().await? {
            return Err(self.damaged());
        }
        Codec::Bincode.decode_within(&body, MAX_FRAME).map_err(unreadable)
    }

    /// Gives `None` once it has found the archive whole.
    pub(super) async fn next(&mut self) -> Result<Option<Record>> {
        match self.frame().await? {
            Frame::Record(Record::Identity(_)) | Frame::Begin(..) => Err(self.damaged()),
            Frame::Record(record) => {
                self.summary.count(&record);
                Ok(Some(record))
            }
            Frame::End { unsaved } if self.read_up_to(1).await?.is_empty() => {
                self.summary.unsaved = unsaved;
                Ok(None)
            }
            Frame::End { .. } => Err(unreadable("it has bytes after its end")),
        }
    }

    /// That of all that it has read.
    pub(super) fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }
}
