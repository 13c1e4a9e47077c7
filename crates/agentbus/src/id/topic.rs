use std::fmt;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use super::agent::AgentId;
use super::check::{Part, parsed};
use super::name::{join, text_form};
use crate::error::Result;

/// The default topic's type, and its source outside any agent.
pub(crate) const DEFAULT: &str = "default";

/// Names a topic: a type that subscriptions match, and a source that becomes each subscriber's key.
///
/// A type is 1 to 512 bytes of Unicode letters, digits, `_`, `-`, `.`, `:` and `=`. A source is any
/// text of up to 4,096 bytes. The text form is `type/source`. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(ArcStr);

text_form!(TopicId, "type/source");
parsed!(TopicId, "topic id", "type/source");

impl TopicId {
    /// Checks both parts and joins them.
    pub fn new(topic_type: impl AsRef<str>, source: impl AsRef<str>) -> Result<Self> {
        let (topic_type, source) = (topic_type.as_ref(), source.as_ref());
        Part::TopicType.check(topic_type)?;
        Part::Text("topic source").check(source)?;
        Ok(Self(join(topic_type, source)))
    }

    /// The part that subscriptions match.
    pub fn topic_type(&self) -> &str {
        self.parts().0
    }

    /// The part that becomes each subscriber's key.
    pub fn source(&self) -> &str {
        self.parts().1
    }
}

/// The topic of type `default` whose source is the publishing agent's key, or `default` outside
/// any agent. So agents that share a key talk among themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DefaultTopic;

impl DefaultTopic {
    /// A topic of another type, whose source is chosen in the same way.
    #[inline]
    pub fn with_type(self, topic_type: &str) -> impl IntoTopic + use<> {
        let mut bytes = [0; SHORT];
        let Some(start) = bytes.get_mut(..topic_type.len()) else {
            return Topic::LongType(topic_type.into());
        };
        start.copy_from_slice(topic_type.as_bytes());
        Topic::ShortType(topic_type.len() as u8, bytes)
    }
}

impl fmt::Display for DefaultTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(DEFAULT)
    }
}

const SHORT: usize = 22;

/// A topic whose source may still depend on who publishes.
#[derive(Clone, PartialEq)]
#[expect(missing_debug_implementations, reason = "seals `IntoTopic`")]
pub enum Topic {
    /// The source of these three is the publisher's key.
    Default,
    /// The length and the bytes of a type that needs no allocation.
    ShortType(u8, [u8; SHORT]),
    LongType(ArcStr),
    Exact(TopicId),
}

impl Topic {
    pub(crate) fn resolve(&self, publisher: Option<&AgentId>) -> Result<TopicId> {
        let source = publisher.map_or(DEFAULT, AgentId::key);
        match self {
            Self::Exact(topic) => Ok(topic.clone()),
            Self::Default => TopicId::new(DEFAULT, source),
            Self::ShortType(len, bytes) => {
                TopicId::new(String::from_utf8_lossy(&bytes[..usize::from(*len)]), source)
            }
            Self::LongType(topic_type) => TopicId::new(topic_type, source),
        }
    }
}

/// A way to write a topic: [`DefaultTopic`], a [`TopicId`], `("type", "source")` or
/// `"type/source"`. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a topic",
    note = "use `DefaultTopic`, a `TopicId`, `(\"type\", \"source\")` or `\"type/source\"`"
)]
pub trait IntoTopic {
    #[doc(hidden)]
    fn into_topic(self) -> Result<Topic>;
}

impl IntoTopic for Topic {
    #[inline]
    fn into_topic(self) -> Result<Topic> {
        Ok(self)
    }
}

impl IntoTopic for DefaultTopic {
    #[inline]
    fn into_topic(self) -> Result<Topic> {
        Ok(Topic::Default)
    }
}

impl IntoTopic for TopicId {
    fn into_topic(self) -> Result<Topic> {
        Ok(Topic::Exact(self))
    }
}

impl IntoTopic for &TopicId {
    fn into_topic(self) -> Result<Topic> {
        Ok(Topic::Exact(self.clone()))
    }
}

impl IntoTopic for &str {
    fn into_topic(self) -> Result<Topic> {
        self.parse().map(Topic::Exact)
    }
}

impl IntoTopic for String {
    fn into_topic(self) -> Result<Topic> {
        self.as_str().into_topic()
    }
}

impl IntoTopic for &String {
    fn into_topic(self) -> Result<Topic> {
        self.as_str().into_topic()
    }
}

impl<T: AsRef<str>, S: AsRef<str>> IntoTopic for (T, S) {
    fn into_topic(self) -> Result<Topic> {
        TopicId::new(self.0, self.1).map(Topic::Exact)
    }
}
