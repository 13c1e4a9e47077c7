//! The tools of a person.

use agentbus_llm::Toolset;

use super::{custom, environment, files, memory, skills, todos};
use crate::transaction::Transaction;

/// The tools that a [`Person`](crate::Person) has in this transaction, but for `finish`: those that
/// its `config.json` allows, and those of its [`Setup`](crate::Setup::tool). If it is readonly, only
/// those that look.
pub fn standard(work: &Transaction) -> Toolset<Transaction> {
    let (has_memory, has_todos) = (work.contents.memories.is_some(), work.contents.todos.is_some());
    let sets = [
        (&files::READING, true),
        (&files::WRITING, !work.readonly),
        (&skills::ALL, true),
        (&environment::ALL, true),
        (&memory::ALL, has_memory),
        (&todos::READING, has_todos),
        (&todos::WRITING, has_todos && !work.readonly),
    ];
    let offered = sets.into_iter().filter(|(_, is_offered)| *is_offered);
    let mut tools: Toolset<_> = offered.flat_map(|(tools, _)| tools.iter().cloned()).collect();
    let own = work.home.setup.0.tools.iter().filter(|_| !work.readonly);
    own.for_each(|tool| tools.insert(custom::on_context(tool)));
    tools
}
