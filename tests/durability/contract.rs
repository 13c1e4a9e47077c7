//! What every [`Store`] must do, whatever a runtime happens to ask of it.

use agentbus::store::{
    Change, Commit, DeadMail, Mail, Note, Reminder, State, Store, StoredSubscription,
};
use agentbus::{MemoryStore, MessageId};

use crate::fixtures::*;

/// Text that would harm a store which did not treat it as text.
const AWKWARD: &str = "'\"; --\0 *.>%_✓";

fn for_each_store(test: impl AsyncFn(&Disk, Box<dyn Store>) + Clone + Send + 'static) {
    for disk in Disk::all() {
        let test = test.clone();
        Setup(Flavor::Single, Host::Threads).run(async move |_| {
            let store = disk.store();
            assert_eq!(store.recover().await.unwrap(), Default::default());
            test(&disk, store).await;
            Ok(())
        });
    }
}

fn commit<const N: usize>(changes: [Change; N]) -> Commit {
    Commit::new(None, changes.into())
}

async fn write<const N: usize>(store: &dyn Store, changes: [Change; N]) {
    store.commit(vec![commit(changes)]).await.remove(0).unwrap();
}

fn message(text: impl ToString) -> MessageId {
    text.to_string().parse().unwrap()
}

fn state(version: u32) -> State {
    State { version, json: format!("{AWKWARD:?}").into() }
}

fn mail(number: u64, about: impl ToString) -> Mail {
    Mail { number, recipient: id("a/x"), id: message(about), tries: 0, body: vec![0, 255] }
}

fn dead(number: u64, about: impl ToString) -> DeadMail {
    DeadMail { number, id: message(about), reason: AWKWARD.into(), body: vec![] }
}

fn note(about: impl ToString, holder: Option<&str>, expires: u64) -> Note {
    let (message, holder) = (message(about), holder.map(message));
    Note { agent: id("a/x"), message, name: String::new(), holder, expires, body: vec![1] }
}

fn reminder(id: impl ToString, due: u64) -> Reminder {
    Reminder { id: id.to_string(), due, body: vec![2] }
}

fn rule(id: &str) -> StoredSubscription {
    StoredSubscription { id: id.into(), body: vec![3] }
}

#[test]
fn all_records_come_back_after_reopening() {
    for_each_store(async |disk, store| {
        let agent = id(&format!("a/{AWKWARD}"));
        let changes = [
            Change::SetState(agent.clone(), state(7)),
            Change::AddMail(mail(2, AWKWARD)),
            Change::AddMail(mail(1, "m")),
            Change::AddDeadMail(dead(9, "d")),
            Change::SetNote(note(AWKWARD, Some(AWKWARD), 5)),
            Change::AddReminder(reminder(AWKWARD, i64::MAX as u64)),
            Change::AddSubscription(rule("b")),
            Change::AddSubscription(rule("a")),
            Change::AddSubscription(rule("b")),
        ];
        write(&*store, changes).await;
        store.close().await.unwrap();

        let store = disk.store();
        let recovered = store.recover().await.unwrap();
        assert_eq!(recovered.mail, [mail(1, "m"), mail(2, AWKWARD)]);
        assert_eq!(
            (recovered.last_number, recovered.subscriptions),
            (9, vec![rule("a"), rule("b")])
        );
        assert_eq!(store.state(&agent).await.unwrap(), Some(state(7)));
        assert_eq!(store.agents().await.unwrap(), [agent]);
        let notes = store.notes(&id("a/x"), &message(AWKWARD)).await.unwrap();
        assert_eq!(notes, [note(AWKWARD, Some(AWKWARD), 5)]);
        assert_eq!(store.reminders(9).await.unwrap(), [reminder(AWKWARD, i64::MAX as u64)]);
        assert_eq!(store.dead_mail(8, 9).await.unwrap(), [dead(9, "d")]);
    });
}

#[test]
fn commit_that_fails_changes_nothing_and_spares_the_rest_of_its_group() {
    for_each_store(async |_, store| {
        let group = vec![
            commit([Change::AddMail(mail(1, "first"))]),
            commit([Change::SetState(id("a/x"), state(1)), Change::AddMail(mail(1, "again"))]),
            commit([Change::SetTries(1, 3)]),
        ];
        let results = store.commit(group).await;
        assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, false, true]);
        let contents = store.contents().await.unwrap();
        assert_eq!(
            (contents.mail, contents.states),
            (vec![Mail { tries: 3, ..mail(1, "first") }], vec![])
        );
    });
}

#[test]
fn number_of_a_removed_dead_letter_is_not_given_again() {
    for_each_store(async |disk, store| {
        write(&*store, [Change::AddDeadMail(dead(9, "d")), Change::RemoveDeadMail(9)]).await;
        store.close().await.unwrap();
        assert_eq!(disk.store().recover().await.unwrap().last_number, 9);
    });
}

#[test]
fn sending_a_reminder_spares_one_that_was_set_anew() {
    for_each_store(async |_, store| {
        let sent = |next| Change::AdvanceReminder { id: "r".into(), due: 1, next };
        write(&*store, [Change::AddReminder(reminder("r", 7)), sent(Some(2)), sent(None)]).await;
        assert_eq!(store.reminders(9).await.unwrap(), [reminder("r", 7)]);
    });
}

#[test]
fn pruning_spares_the_notes_of_unfinished_messages() {
    for_each_store(async |_, store| {
        let changes = [
            Change::AddMail(mail(1, "queued")),
            Change::AddDeadMail(dead(2, "oldest")),
            Change::AddDeadMail(dead(3, "dead")),
            Change::SetNote(note("expired", Some("finished"), 10)),
            Change::SetNote(note("oldest", None, 10)),
            Change::SetNote(note("dead", None, 10)),
            Change::SetNote(note("fresh", None, 11)),
            Change::SetNote(note("held", Some("queued"), 10)),
            Change::SetNote(note("held-by-dead", Some("dead"), 10)),
            Change::SetNote(note("queued", None, 10)),
        ];
        write(&*store, changes).await;
        assert_eq!(store.prune(10, 1).await.unwrap().dead_mail, 1);
        let contents = store.contents().await.unwrap();
        let left = Vec::from_iter(contents.notes.iter().map(|note| note.message.as_str()));
        assert_eq!(left, ["dead", "fresh", "held", "held-by-dead", "queued"]);
        assert_eq!(contents.dead_mail, [dead(3, "dead")]);
    });
}

#[test]
fn random_commits_leave_every_store_alike() {
    for_each_store(async |_, store| {
        let (model, mut random) = (MemoryStore::default(), fastrand::Rng::with_seed(1));
        for _ in 0..100 {
            let mut change = || {
                let (key, value) = (random.u64(1..6), random.u64(..20));
                let agent = id(&format!("a/{key}"));
                match random.u8(..11) {
                    0 => Change::SetState(agent, state(value as u32)),
                    1 => Change::RemoveState(agent),
                    2 => Change::AddMail(mail(key, value)),
                    3 => Change::SetTries(key, value as u32),
                    4 => Change::RemoveMail(key),
                    5 => Change::AddDeadMail(dead(key, value)),
                    6 => Change::RemoveDeadMail(key),
                    7 => Change::SetNote(note(value, None, key)),
                    8 => Change::AddReminder(reminder(key, value % 3)),
                    9 => {
                        let next = random.bool().then_some(value);
                        Change::AdvanceReminder { id: key.to_string(), due: value % 3, next }
                    }
                    _ => Change::RemoveReminder(key.to_string()),
                }
            };
            let group = Vec::from_iter((0..3).map(|_| commit([change(), change(), change()])));
            let mut seen = Vec::new();
            for store in [&model, &*store] {
                let results =
                    Vec::from_iter(store.commit(group.clone()).await.iter().map(Result::is_ok));
                let pruned = store.prune(3, 3).await.unwrap();
                let pages =
                    (store.reminders(2).await.unwrap(), store.dead_mail(2, 2).await.unwrap());
                seen.push((results, pruned, pages, store.contents().await.unwrap()));
            }
            assert_eq!(seen[0], seen[1]);
        }
    });
}
