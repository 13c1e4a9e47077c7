//! Chooses the program that runs a script.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const USUAL: [(&str, &str); 6] = [
    ("py", "python3"),
    ("sh", "sh"),
    ("js", "node"),
    ("bash", "bash"),
    ("mjs", "node"),
    ("cjs", "node"),
];

/// The programs that the host has set, by extension.
#[derive(Clone, Default)]
pub(crate) struct Interpreters(pub(crate) BTreeMap<String, PathBuf>);

impl Interpreters {
    /// What comes before the script's path on the command line: the program that is set for its
    /// extension, or else that of its `#!` line if there is such a program, or else the usual one.
    pub(super) fn command(&self, script: &Path) -> Vec<OsString> {
        let extension = script.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let set = self.0.get(&extension).map(|program| vec![absolute(program).into()]);
        let usual = USUAL.iter().find(|it| it.0 == extension).map(|it| vec![it.1.into()]);
        set.or_else(|| shebang(script)).or(usual).unwrap_or_default()
    }

    /// The extensions for which there is a program.
    pub(super) fn extensions(&self) -> Vec<String> {
        let usual = USUAL[..4]
            .iter()
            .filter(|it| !self.0.contains_key(it.0) && find(it.1.as_ref()).is_some());
        self.0.keys().cloned().chain(usual.map(|it| it.0.to_owned())).collect()
    }

    /// The folders on the `PATH`, and those of the interpreters and of what they are links to. A `#!`
    /// line adds none, or a script could give itself any folder.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let programs = self.0.values().map(|it| absolute(it)).chain(USUAL.map(|it| it.1.into()));
        let found = programs.filter_map(|program| find(&program));
        let both = found.flat_map(|program| [program.canonicalize().ok(), Some(program)]).flatten();
        let folders = both.filter_map(|program| program.parent().map(Path::to_owned));
        let mut all: Vec<_> =
            folders.chain(path()).filter_map(|it| it.canonicalize().ok()).collect();
        all.sort();
        all.dedup();
        all
    }
}

/// The system would need the file to be executable, and would take a carriage return as part of the name.
fn shebang(script: &Path) -> Option<Vec<OsString>> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line =
        str::from_utf8(start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?).ok()?;
    let mut words: Vec<_> = line.split_whitespace().collect();
    if Path::new(words.first()?).ends_with("env") {
        words.retain(|word| *word != "-S");
        find(
            words[1..].iter().find(|word| !word.starts_with('-') && !word.contains('='))?.as_ref(),
        )?;
    }
    find(words[0].as_ref()).map(|_| words.into_iter().map(OsString::from).collect())
}

/// A script starts in its workspace, from where a relative path would lead elsewhere.
fn absolute(program: &Path) -> PathBuf {
    let whole = std::path::absolute(program).ok();
    whole.filter(|it| program.components().count() > 1 && it.exists()).unwrap_or(program.into())
}

fn find(program: &Path) -> Option<PathBuf> {
    let in_folder = |folder: PathBuf| {
        let mut name = folder.join(program).into_os_string();
        name.push(std::env::consts::EXE_SUFFIX);
        PathBuf::from(name)
    };
    let whole = program.is_absolute().then(|| program.to_owned());
    whole.into_iter().chain(path().into_iter().map(in_folder)).find(|it| it.is_file())
}

fn path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}
