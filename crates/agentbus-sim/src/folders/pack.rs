//! A file of chunks that are found by their hashes, so that each is stored once.
//!
//! The header is a mark and the length up to which the file is on disk. Each chunk follows with its
//! SHA-256 and its length. What a crash has left beyond that length is written over.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use agentbus_files::write_atomically_with;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, InFile, Result};

/// A log that has grown costs at most this much more than its new lines.
pub(super) const CHUNK: usize = 16 << 10;

const MARK: [u8; 8] = *b"agbpack1";
const HEADER: u64 = 16;
const CHUNK_HEADER: u64 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct ChunkId([u8; 32]);

impl ChunkId {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl From<ChunkId> for String {
    fn from(id: ChunkId) -> Self {
        hex::encode(id.0)
    }
}

impl TryFrom<String> for ChunkId {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// It only grows, so checkpoints can share one.
pub(super) struct Pack {
    /// For errors.
    path: PathBuf,
    contents: Mutex<Contents>,
}

struct Contents {
    file: File,
    /// Where each chunk's bytes begin, and how many they are.
    index: HashMap<ChunkId, (u64, u32)>,
    end: u64,
}

impl Pack {
    /// An empty one in `folder`, which is gone when it is dropped or its process ends.
    pub(super) fn temporary(folder: &Path) -> Result<Self> {
        let contents = Contents::empty(tempfile::tempfile_in(folder).in_file(folder)?);
        Ok(Self { path: folder.into(), contents: Mutex::new(contents) })
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::read(path, File::open(path).in_file(path)?)
    }

    /// Opens one to add to, and makes it if need be.
    pub(super) fn open_to_write(path: &Path) -> Result<Self> {
        if !path.try_exists().in_file(path)? {
            crate::files::write_atomically(path, header(HEADER))?;
        }
        Self::read(path, File::options().read(true).write(true).open(path).in_file(path)?)
    }

    fn read(path: &Path, file: File) -> Result<Self> {
        let contents = Contents::read(file).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => damaged(),
            _ => error.into(),
        });
        Ok(Self { path: path.into(), contents: Mutex::new(contents.in_file(path)?) })
    }

    pub(super) fn add(&self, id: ChunkId, bytes: &[u8]) -> Result<()> {
        let Contents { file, index, end } = &mut *self.contents.lock();
        if let Entry::Vacant(entry) = index.entry(id) {
            file.seek(SeekFrom::Start(*end)).in_file(&self.path)?;
            file.write_all(&record(id, bytes)).in_file(&self.path)?;
            entry.insert((*end + CHUNK_HEADER, bytes.len() as u32));
            *end += CHUNK_HEADER + bytes.len() as u64;
        }
        Ok(())
    }

    /// A chunk, once it is sure to be the one that was stored.
    pub(super) fn get(&self, id: ChunkId) -> Result<Vec<u8>> {
        let Contents { file, index, .. } = &mut *self.contents.lock();
        let &(start, length) = index.get(&id).ok_or_else(damaged).in_file(&self.path)?;
        let mut bytes = vec![0; length as usize];
        file.seek(SeekFrom::Start(start)).in_file(&self.path)?;
        file.read_exact(&mut bytes).in_file(&self.path)?;
        (ChunkId::of(&bytes) == id).then_some(bytes).ok_or_else(damaged).in_file(&self.path)
    }

    /// Adds those of these chunks that it lacks.
    pub(super) fn copy_from(&self, other: &Self, ids: &BTreeSet<ChunkId>) -> Result<()> {
        let mut missing = ids.iter().filter(|id| !self.contents.lock().index.contains_key(id));
        missing.try_for_each(|&id| self.add(id, &other.get(id)?))
    }

    /// Waits until the chunks are on disk, and only then has the header count them.
    pub(super) fn sync(&self) -> Result<()> {
        let Contents { file, end, .. } = &mut *self.contents.lock();
        let synced =
            file.set_len(*end).and_then(|()| file.sync_data()).and_then(|()| file.rewind());
        let counted = synced.and_then(|()| file.write_all(&header(*end)));
        counted.and_then(|()| file.sync_data()).in_file(&self.path)
    }

    /// Whether most of it is other chunks than these. Copying them then costs less than what has
    /// been added since they were last copied.
    pub(super) fn is_mostly_unused(&self, used: &BTreeSet<ChunkId>) -> bool {
        let needed = self.size_of(used);
        self.contents.lock().end > 2 * needed + (1 << 20)
    }

    /// Replaces its file with one that has only these chunks. Whoever has it open keeps the old one.
    pub(super) fn compact(self, used: &BTreeSet<ChunkId>) -> Result<()> {
        write_atomically_with(&self.path, |file| {
            file.write_all(&header(self.size_of(used))).in_file(&self.path)?;
            let mut copy = |id| file.write_all(&record(id, &self.get(id)?)).in_file(&self.path);
            used.iter().try_for_each(|&id| copy(id))
        })
    }

    fn size_of(&self, ids: &BTreeSet<ChunkId>) -> u64 {
        let index = &self.contents.lock().index;
        let sizes = ids.iter().filter_map(|id| Some(CHUNK_HEADER + u64::from(index.get(id)?.1)));
        HEADER + sizes.sum::<u64>()
    }
}

impl Contents {
    fn empty(file: File) -> Self {
        Self { file, index: HashMap::new(), end: HEADER }
    }

    fn read(file: File) -> io::Result<Self> {
        fn next<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
            let mut bytes = [0; N];
            file.read_exact(&mut bytes).map(|()| bytes)
        }
        let mut contents = Self::empty(file);
        let mut file = BufReader::new(&contents.file);
        let (mark, length) = (next(&mut file)?, u64::from_le_bytes(next(&mut file)?));
        if mark != MARK || length > contents.file.metadata()?.len() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        while contents.end < length {
            let (id, size) = (ChunkId(next(&mut file)?), u32::from_le_bytes(next(&mut file)?));
            if size as usize > CHUNK {
                return Err(io::ErrorKind::InvalidData.into());
            }
            contents.index.insert(id, (contents.end + CHUNK_HEADER, size));
            contents.end += CHUNK_HEADER + u64::from(size);
            file.seek_relative(size.into())?;
        }
        Ok(contents)
    }
}

fn header(length: u64) -> Vec<u8> {
    [MARK, length.to_le_bytes()].concat()
}

fn record(id: ChunkId, bytes: &[u8]) -> Vec<u8> {
    [&id.0[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn damaged() -> Error {
    Error::invalid("it is damaged, or does not belong to this checkpoint")
}
