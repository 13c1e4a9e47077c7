//! Text, JSON lines, atomic writes and locks.

use agentbus_files::{
    ErrorKind, JsonLines, LineFile, LinesBackwards, Lock, LongIntegers, Result, nearest, read_text,
    write_atomically, write_atomically_with,
};
use tempfile::NamedTempFile;

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

fn file_of(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

#[test]
fn concurrent_writers_never_interleave_lines() {
    let file = file_of("");
    let lines = &LineFile::open(&file).unwrap();
    std::thread::scope(|scope| {
        for line in ["a", "b", "c", "d"].map(|letter| letter.repeat(20_000)) {
            scope.spawn(move || (0..25).for_each(|_| lines.append_json([&line]).unwrap()));
        }
    });
    let read: Vec<String> = JsonLines::open(&file).unwrap().values().map(Result::unwrap).collect();
    assert_eq!(read.len(), 100);
    assert!(read.iter().all(|line| *line == line[..1].repeat(20_000)));
}

#[test]
fn a_line_that_was_cut_short_spoils_no_other() {
    let file = file_of(b"\xef\xbb\xbf[1]\r\n\r\n[2, \"\xc3");
    LineFile::open(&file).unwrap().append_json([[4]]).unwrap();
    let mut lines = JsonLines::open(&file).unwrap().values::<Vec<u8>>();
    assert_eq!(lines.next().unwrap().unwrap(), [1]);
    assert_fails(lines.next().unwrap(), ErrorKind::Invalid, ", line 3: ");
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), [[4]]);
}

#[test]
fn every_reader_takes_a_byte_order_mark_alike() {
    let units = || "\u{feff}\"Zoë\"\n".encode_utf16();
    let little: Vec<_> = units().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = units().flat_map(u16::to_be_bytes).collect();
    for bytes in ["\"Zoë\"\n".as_bytes(), "\u{feff}\"Zoë\"\n".as_bytes(), &little, &big] {
        let file = file_of(bytes);
        assert_eq!(read_text(&file, 100).unwrap(), "\"Zoë\"\n");
        assert_eq!(JsonLines::open(&file).unwrap().next_value().unwrap(), Some("Zoë".to_owned()));
    }
    let mut lines = LinesBackwards::open(file_of("\u{feff}one\ntwo")).unwrap();
    let lines: Vec<_> = std::iter::from_fn(|| lines.next_line().unwrap()).collect();
    assert_eq!(lines, [&b"\ntwo"[..], b"one"]);
    assert_fails(LinesBackwards::open(file_of(&little)), ErrorKind::Invalid, "UTF-16");
    assert_fails(LineFile::open(file_of(&little)), ErrorKind::Invalid, "UTF-16");
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    write_atomically(&path, "old").unwrap();
    let written = write_atomically_with(&path, |file| {
        file.write_all(b"new")?;
        Err(std::io::Error::other("out of ink").into())
    });
    assert_fails(written, ErrorKind::Io, "out of ink");
    assert_eq!(read_text(&path, 3).unwrap(), "old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn text_that_is_too_long_or_in_a_legacy_encoding_is_refused() {
    let file = file_of(b"name\nRen\xe9e\n");
    assert_fails(read_text(&file, 4), ErrorKind::TooLarge, "larger than 4 bytes");
    assert_fails(read_text(&file, 100), ErrorKind::Invalid, "line 2 is not UTF-8");
}

#[test]
fn a_lock_has_one_holder_and_its_file_can_be_read_and_written() {
    use std::io::{Read, Seek, Write};

    let file = file_of("old");
    let lock = Lock::file(&file).unwrap().unwrap();
    assert!(Lock::file(&file).unwrap().is_none());
    // Windows needs this access to lock it. A file that is open for appending would give `oldn`.
    let (mut open, mut text) = (lock.as_file(), String::new());
    open.write_all(b"n").and_then(|()| open.rewind()).unwrap();
    open.read_to_string(&mut text).unwrap();
    assert_eq!(text, "nld");
    drop(lock);
    assert!(Lock::file(&file).unwrap().is_some());
}

#[test]
fn only_integers_that_would_be_rounded_are_quoted() {
    let json = r#"{"é\"18446744073709551616": [18446744073709551615, -9223372036854775809,
        0.18446744073709551616, 18446744073709551616e0], "-9223372036854775809": "\\"}"#;
    let (quoted, long) = LongIntegers::quote(json);
    assert_eq!(quoted, json.replacen("-9223372036854775809", "\"-9223372036854775809\"", 1));
    assert_eq!(long.unquote(&quoted), json);
    assert_eq!(LongIntegers::quote("\"cut \\é").0, "\"cut \\é");
}

#[test]
fn the_nearest_key_is_one_that_could_have_been_meant() {
    let known = ["enable_memory", "enable_todo_list", "max_react_turns"];
    assert_eq!(nearest("enableMemory", known), Some("enable_memory"));
    assert_eq!(nearest("max_turns", known), Some("max_react_turns"));
    assert_eq!(nearest("colour", known), None);
}
