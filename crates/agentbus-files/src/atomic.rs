//! Replaces a file all at once.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result, in_file};

/// Writes a file so that a reader, also after a crash, finds either the old contents or the new.
///
/// The contents go to a temporary file in the same folder, which is flushed to disk and renamed.
/// A kill can leave that file behind; its name starts with `.tmp`.
pub fn write_atomically(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    write_atomically_with(path, |file| file.write_all(contents.as_ref()).map_err(in_file(path)))
}

/// As [`write_atomically`], for contents that are made piece by piece. If `write` fails, the old
/// file stays, and its error is given as it is.
pub fn write_atomically_with<E: From<Error>>(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let path = path.as_ref();
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut draft = BufWriter::new(draft(path, folder).map_err(in_file(path))?);
    write(&mut draft)?;
    Ok(persist(draft, path, folder).map_err(in_file(path))?)
}

fn draft(path: &Path, folder: &Path) -> io::Result<NamedTempFile> {
    // Made as any other file is, since a temporary one would be readable only by its owner.
    let draft = tempfile::Builder::new().make_in(folder, |at| File::create_new(at))?;
    if let Ok(old) = std::fs::metadata(path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok(draft)
}

fn persist(draft: BufWriter<NamedTempFile>, path: &Path, folder: &Path) -> io::Result<()> {
    let draft = draft.into_inner().map_err(|failed| failed.into_error())?;
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|failed| failed.error)?;
    // The new name is on disk only once the folder is.
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
