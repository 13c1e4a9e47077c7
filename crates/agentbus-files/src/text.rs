//! Turns a file's bytes into text. No other place knows of byte-order marks.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, ErrorKind, Result, in_file};

/// Reads a file of at most `limit` bytes as UTF-8, or as UTF-16 if its byte-order mark says so.
/// The mark is left out. For bytes that are no such text, the error names the line.
pub fn read_text(path: impl AsRef<Path>, limit: u64) -> Result<String> {
    let path = path.as_ref();
    read_text_from(File::open(path).map_err(in_file(path))?, limit).map_err(in_file(path))
}

/// As [`read_text`], for a file that is already open. Its errors name no path.
pub fn read_text_from(file: impl Read, limit: u64) -> Result<String> {
    let (mut file, mut bytes) = (file.take(limit.saturating_add(1)), Vec::new());
    decode(&mut file).read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("the file is larger than {limit} bytes"),
        ));
    }
    let not_text = |before: &[u8]| {
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        let text = format!("line {line} is not UTF-8 text; save the file as UTF-8");
        Error::new(ErrorKind::Invalid, text)
    };
    let text = String::from_utf8(bytes)
        .map_err(|error| not_text(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
    match text.find('\0') {
        Some(at) => Err(not_text(&text.as_bytes()[..at])),
        None => Ok(text),
    }
}

/// Gives UTF-8 without the mark. It is not checked, so that a damaged line spoils no other.
pub(crate) fn decode<R: Read>(file: R) -> encoding_rs_io::DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// Where the text of a log begins. One that grows, or is read from its end, cannot be converted.
pub(crate) fn start_of_utf8(mut file: &File) -> Result<u64> {
    let mut head = Vec::new();
    file.rewind()?;
    file.take(3).read_to_end(&mut head)?;
    match Encoding::for_bom(&head).unwrap_or((UTF_8, 0)) {
        (encoding, length) if encoding == UTF_8 => Ok(length as u64),
        _ => Err(Error::new(ErrorKind::Invalid, "it is UTF-16 at line 1; save it as UTF-8")),
    }
}
