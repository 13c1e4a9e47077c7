//! When an edge of a graph is taken.

use std::sync::Arc;

use serde_json::Value;

use super::utterance::Utterance;

/// A test of what a node of a [`Graph`](crate::Graph) has said.
#[derive(Clone)]
pub struct Condition {
    label: String,
    holds: Arc<dyn Fn(&Utterance) -> bool + Send + Sync>,
}

impl Condition {
    /// One of your own, with a label for the diagram. A durable graph may test the same utterance again, and must get
    /// the same result.
    pub fn new(
        label: impl Into<String>,
        holds: impl Fn(&Utterance) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { label: label.into(), holds: Arc::new(holds) }
    }

    /// The node's [output](crate::Conversational::output) has this field and value.
    pub fn field(name: impl Into<String>, value: impl Into<Value>) -> Self {
        let (name, value) = (name.into(), value.into());
        Self::new(format!("{name} = {value}"), move |it| {
            it.data.as_ref().and_then(|it| it.get(&name)) == Some(&value)
        })
    }

    /// What it has said contains this text, whatever else it says. For a verdict, use [`field`](Self::field).
    pub fn mentions(text: impl Into<String>) -> Self {
        let text = text.into();
        Self::new(text.clone(), move |it| it.content.contains(&text))
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

    pub(super) fn holds(&self, utterance: &Utterance) -> bool {
        (self.holds)(utterance)
    }
}

impl std::fmt::Debug for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Condition").field(&self.label).finish()
    }
}
