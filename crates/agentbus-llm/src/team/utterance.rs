//! What is said in a group chat.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chat::Attachment;

/// One thing said in a group chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Utterance {
    /// The participant's address, or the requester's name.
    pub speaker: String,
    /// What was said.
    pub content: String,
    /// The data of a participant's answer, such as its [output](crate::Conversational::output).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
    /// The images and files that came with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}

impl Utterance {
    /// Leaves a mention with this remark of each attachment that `goes`.
    pub(super) fn remove_attachments(
        &mut self,
        remark: &str,
        goes: impl FnMut(&mut Attachment) -> bool,
    ) {
        self.content.extend(
            self.attachments.extract_if(.., goes).map(|it| format!("\n{}", it.mention(remark))),
        );
    }
}

/// Keeps the newest attachments that have `room`, and takes that from it.
pub(super) fn limit_attachments<'a>(
    utterances: impl DoubleEndedIterator<Item = &'a mut Utterance>,
    room: &mut usize,
) {
    for utterance in utterances.rev() {
        let has_no_room =
            |it: &mut Attachment| room.checked_sub(it.size()).map(|left| *room = left).is_none();
        utterance.remove_attachments(", which is no longer kept", has_no_room);
    }
}

impl std::fmt::Display for Utterance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.speaker, self.content)
    }
}
