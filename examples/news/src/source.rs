//! Where news comes from.

use std::io::Read;
use std::path::Path;

use agentbus::{BoxError, async_trait};
use agentbus_sim::{Error, Result};
use serde::{Deserialize, Serialize};

const LARGEST_FEED: u64 = 64 << 20;
const MAX_TEXT_CHARS: usize = 2000;

/// A piece of news.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// Its headline.
    pub title: String,
    /// Its text.
    pub content: String,
    /// The name of the source that gave it.
    pub source: String,
}

/// Something to read news from. Implement it for an API or a social network.
#[async_trait]
pub trait Source: Send + Sync {
    /// A name such as `rss`, `api` or `social`.
    fn name(&self) -> &str;

    /// Its first items, up to `limit`. Dropping the future abandons the request.
    async fn fetch(&self, limit: usize) -> Result<Vec<Item>>;
}

/// The items of an RSS or Atom file, as the source `rss`.
#[derive(Clone, Debug)]
pub struct Feed(Vec<Item>);

impl Feed {
    /// Reads a file of up to 64 MiB.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Self, BoxError> {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(LARGEST_FEED + 1).read_to_end(&mut bytes)?;
            match bytes.len() as u64 > LARGEST_FEED {
                true => Err("the feed is larger than 64 MiB".into()),
                false => Ok(Self::parse(&bytes)?),
            }
        };
        read().map_err(|cause| Error::other(format!("{}: {cause}", path.display())))
    }

    /// Parses a feed. Of each title and text, it keeps 2,000 characters without markup.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let entries = feed_rs::parser::parse(bytes).map_err(Error::other)?.entries.into_iter();
        let items = entries.map(|entry| {
            let title =
                entry.title.map(|it| plain(&it.content, it.content_type.as_str() != "text/plain"));
            let content = entry.summary.map(|it| it.content).or_else(|| entry.content?.body);
            let content = plain(&content.unwrap_or_default(), true);
            // An item may have only a description.
            let title = title.unwrap_or_else(|| content.chars().take(80).collect());
            Item { title, content, source: "rss".to_owned() }
        });
        Ok(Self(items.collect()))
    }
}

fn plain(text: &str, is_html: bool) -> String {
    let text = if is_html { &nanohtml2text::html2text(text) } else { text };
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    text.chars().filter(|c| !c.is_control()).take(MAX_TEXT_CHARS).collect()
}

#[async_trait]
impl Source for Feed {
    fn name(&self) -> &str {
        "rss"
    }

    async fn fetch(&self, limit: usize) -> Result<Vec<Item>> {
        Ok(self.0.iter().take(limit).cloned().collect())
    }
}
