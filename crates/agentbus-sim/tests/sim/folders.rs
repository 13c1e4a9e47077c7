//! Agents' folders in checkpoints.

use std::fs;
use std::path::{Path, PathBuf};

use agentbus_sim::{
    Checkpoint, ErrorKind, Folders, OutputDir, Random, Result, SimAgent, Simulation,
    SimulationBuilder, Turn, World,
};

use crate::support::{assert_fails, idle, society};

/// The tests change its folder themselves.
struct Filer(PathBuf);

impl SimAgent for Filer {
    type State = ();

    fn folders(&self) -> Option<Folders> {
        Some(Folders::new(self.0.join("agents")))
    }

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        Ok(fs::create_dir_all(turn.toolbox().folder().unwrap())?)
    }

    async fn react_to_intervention(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }
}

fn office(run: &Path) -> SimulationBuilder {
    society(World::new(), Filer(run.into()), 1)
}

/// A run after its first step, with its output and its folders in `run`, and its agent's folder.
async fn started(run: &Path) -> (Simulation, PathBuf) {
    let mut simulation = office(run).output(OutputDir::create(run).unwrap()).start().await.unwrap();
    simulation.step().await.unwrap();
    let folder = simulation.folder(1).unwrap().to_owned();
    (simulation, folder)
}

async fn reopen(run: &Path) -> Result<Simulation> {
    let checkpoint = Checkpoint::load(run.join("checkpoint.jsonl"))?;
    office(run).output(OutputDir::reopen(run)?).resume(&checkpoint).await
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut random = Random::new(seed);
    (0..length / 8).flat_map(|_| random.below(u64::MAX).to_le_bytes()).collect()
}

fn pack_size(run: &Path) -> usize {
    fs::metadata(run.join("checkpoint.jsonl.pack")).unwrap().len() as usize
}

#[tokio::test]
async fn a_checkpoint_adds_only_what_has_changed_and_drops_what_is_no_longer_used() {
    let run = tempfile::tempdir().unwrap();
    let (mut simulation, folder) = started(run.path()).await;
    let mut log = noise(0, 400_000);
    fs::write(folder.join("log"), &log).unwrap();
    simulation.save_checkpoint().await.unwrap();
    let (early, size) =
        (Checkpoint::load(run.path().join("checkpoint.jsonl")).unwrap(), pack_size(run.path()));

    fs::write(folder.join("copy"), &log).unwrap();
    log.extend(b"one more line");
    fs::write(folder.join("log"), &log).unwrap();
    simulation.save_checkpoint().await.unwrap();
    assert!((1..17_000).contains(&(pack_size(run.path()) - size)));

    fs::remove_file(folder.join("copy")).unwrap();
    for seed in 1..8 {
        fs::write(folder.join("log"), noise(seed, 400_000)).unwrap();
        simulation.save_checkpoint().await.unwrap();
        assert!(pack_size(run.path()) < 2 * size + (1 << 20));
    }
    drop(simulation);
    fs::remove_file(folder.join("log")).unwrap();
    let _again = reopen(run.path()).await.unwrap();
    assert!(fs::read(folder.join("log")).unwrap() == noise(7, 400_000));
    let fork = office(run.path()).resume(&early).await.unwrap();
    assert!(fs::read(fork.folder(1).unwrap().join("log")).unwrap() == noise(0, 400_000));
}

#[tokio::test]
async fn an_edit_that_keeps_a_files_size_and_time_is_saved() {
    let run = tempfile::tempdir().unwrap();
    let (mut simulation, folder) = started(run.path()).await;
    for text in ["aaa", "bbb", "ccc"] {
        fs::write(folder.join("note"), text).unwrap();
        fs::File::options()
            .write(true)
            .open(folder.join("note"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        let fork =
            office(run.path()).resume(&simulation.checkpoint().await.unwrap()).await.unwrap();
        assert_eq!(fs::read_to_string(fork.folder(1).unwrap().join("note")).unwrap(), text);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn resuming_brings_back_every_kind_of_entry_and_removes_later_ones() {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (run, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (mut simulation, folder) = started(run.path()).await;
    let [empty, tool, link, odd, data] = [&b"empty"[..], b"tool", b"link", b"\xff", b"data"]
        .map(|name| folder.join(std::ffi::OsStr::from_bytes(name)));
    [&empty, &data].into_iter().try_for_each(fs::create_dir).unwrap();
    [&tool, &odd, &data.join("a")].into_iter().try_for_each(|it| fs::write(it, "then")).unwrap();
    fs::set_permissions(&tool, fs::Permissions::from_mode(0o750)).unwrap();
    symlink("tool", &link).unwrap();
    simulation.save_checkpoint().await.unwrap();
    drop(simulation);

    fs::remove_dir_all(&folder).and_then(|()| fs::create_dir_all(tool.join("later"))).unwrap();
    fs::write(&empty, "").and_then(|()| symlink(outside.path(), &data)).unwrap();
    reopen(run.path()).await.unwrap();
    assert!(empty.is_dir() && fs::read_link(&link).unwrap() == Path::new("tool"));
    assert_eq!([&tool, &odd, &data.join("a")].map(|it| fs::read(it).unwrap()), [b"then"; 3]);
    assert_eq!(fs::metadata(&tool).unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!([&folder, outside.path()].map(|it| fs::read_dir(it).unwrap().count()), [5, 0]);
}

#[tokio::test]
async fn a_damaged_checkpoint_leaves_the_folders_as_they_are() {
    let run = tempfile::tempdir().unwrap();
    let (mut simulation, folder) = started(run.path()).await;
    fs::write(folder.join("note"), "then").unwrap();
    simulation.save_checkpoint().await.unwrap();
    fs::write(folder.join("note"), "later").unwrap();
    let saved = simulation.checkpoint().await.unwrap();
    assert_fails(
        society(World::new(), idle(), 1).resume(&saved).await,
        ErrorKind::Invalid,
        "kind has none",
    );
    drop(simulation);

    let [list, pack] = ["checkpoint.jsonl", "checkpoint.jsonl.pack"].map(|it| run.path().join(it));
    let (text, bytes) = (fs::read_to_string(&list).unwrap(), fs::read(&pack).unwrap());
    fs::write(&list, text.replace("\"note\"", "\"../note\"")).unwrap();
    assert_fails(reopen(run.path()).await, ErrorKind::Invalid, "no place in its folder");
    fs::write(&list, text).and_then(|()| fs::remove_file(&pack)).unwrap();
    assert_fails(reopen(run.path()).await, ErrorKind::Io, "checkpoint.jsonl.pack");
    for end in [&b""[..], b"x"] {
        fs::write(&pack, [&bytes[..bytes.len() - 1], end].concat()).unwrap();
        assert_fails(reopen(run.path()).await, ErrorKind::Invalid, "damaged");
    }
    assert_eq!(fs::read_to_string(folder.join("note")).unwrap(), "later");

    // What a kill leaves of a later save does no harm.
    fs::write(&pack, [&bytes[..], b"half a chunk"].concat()).unwrap();
    reopen(run.path()).await.unwrap().save_checkpoint().await.unwrap();
    assert_eq!(
        (&*fs::read_to_string(folder.join("note")).unwrap(), fs::read(&pack).unwrap()),
        ("then", bytes)
    );
}
