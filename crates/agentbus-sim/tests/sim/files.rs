//! JSON lines, atomic writes and text.

use agentbus_sim::__private::{JsonLines, write_atomically_with};
use agentbus_sim::files::{read_text, write_atomically};
use agentbus_sim::{Error, ErrorKind};
use tempfile::NamedTempFile;

use crate::support::assert_fails;

#[test]
fn concurrent_writers_never_interleave_lines() {
    let file = NamedTempFile::new().unwrap();
    let lines = JsonLines::open(file.path()).unwrap();
    std::thread::scope(|scope| {
        for letter in ["a", "b", "c", "d"] {
            let lines = &lines;
            scope.spawn(move || (0..25).for_each(|_| lines.append(letter.repeat(20_000)).unwrap()));
        }
    });
    let read: Vec<String> = JsonLines::read(file.path()).unwrap().map(Result::unwrap).collect();
    assert_eq!(read.len(), 100);
    assert!(read.iter().all(|line| *line == line[..1].repeat(20_000)));
}

#[test]
fn a_line_that_was_cut_short_spoils_no_other() {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}[1]\r\n\r\n[2, 3").unwrap();
    JsonLines::open(file.path()).unwrap().append([4]).unwrap();
    let mut lines = JsonLines::read::<Vec<u8>>(file.path()).unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), [1]);
    assert_fails(lines.next().unwrap(), ErrorKind::Invalid, ", line 3: ");
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), [[4]]);
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    write_atomically(&path, "old").unwrap();
    let written = write_atomically_with(&path, |file| {
        file.write_all(b"new")?;
        Err(Error::other("out of ink"))
    });
    assert_fails(written, ErrorKind::Other, "notes.txt: out of ink");
    assert_eq!(read_text(&path, 3).unwrap(), "old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn text_that_is_too_long_or_in_a_legacy_encoding_is_refused() {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, b"name\nRen\xe9e\n").unwrap();
    assert_fails(read_text(&file, 4), ErrorKind::LimitExceeded, "larger than 4 bytes");
    assert_fails(read_text(&file, 100), ErrorKind::Invalid, "line 2 is not UTF-8");
}
