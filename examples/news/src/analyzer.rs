//! The block that has a model judge the news.

use std::collections::BTreeMap;

use agentbus_llm::ChatRequest;
use agentbus_sim::{Block, Result, Turn, Values, json};

use crate::source::Item;

/// Scores the caller's `collected_news`. It gives the important items as `analyzed_news`, and every
/// score in `importance_scores`. Titles that got no valid score are in `unscored_news`.
#[derive(Clone, Debug)]
pub struct Analyzer {
    /// The subjects that matter.
    pub relevance_keywords: Vec<String>,
    /// The least score of an important item, unless the caller has an `importance_threshold`.
    pub importance_threshold: f64,
}

impl Default for Analyzer {
    fn default() -> Self {
        Self { relevance_keywords: Vec::new(), importance_threshold: 0.6 }
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Judgement {
    #[schemars(range(min = 0, max = 1))]
    importance: f64,
    #[schemars(length(max = 300))]
    summary: String,
}

impl Block for Analyzer {
    type Context = ();
    type Output = Values;

    fn name(&self) -> &str {
        "news_analyzer"
    }

    fn description(&self) -> &str {
        "Scores and summarizes collected news"
    }

    async fn forward(&self, (): &mut (), agent: &Values, turn: &mut Turn<'_>) -> Result<Values> {
        let threshold = agent.get_as("importance_threshold")?.unwrap_or(self.importance_threshold);
        let subjects = match self.relevance_keywords.join(", ") {
            subjects if subjects.is_empty() => "any".to_owned(),
            subjects => subjects,
        };
        let instruction = format!(
            "Judge a news item for the people of a town. Answer with only JSON: \"importance\" as a \
             fraction from 0.0 to 1.0, and a \"summary\" of one sentence. The subjects that \
             matter: {subjects}"
        );
        let (mut important, mut scores, mut unscored) = (Vec::new(), BTreeMap::new(), Vec::new());
        let model = turn.toolbox().model()?;
        let news: Vec<Item> = agent.get_as("collected_news")?.unwrap_or_default();
        for Item { title, content, source } in news {
            let request =
                ChatRequest::new().system(&instruction).user(format!("{title}\n{content}"));
            let Judgement { importance, summary } =
                match model.structured(&request, turn.handler()).await {
                    Err(error) if error.kind() == agentbus_llm::ErrorKind::InvalidOutput => {
                        unscored.push(title);
                        continue;
                    }
                    judged => judged?,
                };
            if importance >= threshold {
                important.push(json!({
                    "title": title,
                    "content": content,
                    "source": source,
                    "summary": summary,
                    "importance_score": importance,
                    "should_distribute": true,
                }));
            }
            scores.insert(title, importance);
        }
        Values::of(json!({
            "analyzed_news": important,
            "importance_scores": scores,
            "unscored_news": unscored,
        }))
    }
}
