//! Surveys, in AgentSociety's form or as SurveyJS saves them.

mod choices;
mod elements;
mod fields;
mod keys;
mod question;

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use agentbus_files::LongIntegers;
use agentbus_llm::{ChatRequest, OutputFormat};
use serde_json::Value;
use uuid::Uuid;

use self::elements::Elements;
use self::fields::{Fields, Source};
pub(crate) use self::question::object;
pub use self::question::{Answer, Question, QuestionKind};
use crate::error::{Error, InFile, Result};
use crate::files::read_text;
use crate::turn::Turn;

const LARGEST_FILE: u64 = 16 << 20;

/// Questions to put to agents, read from JSON as SurveyJS saves it. Cloning is cheap.
///
/// What would change the meaning of a question is honoured or refused. A key that is unknown gives
/// a [warning](Self::warnings).
///
/// | Type | Answer | Also honoured |
/// |---|---|---|
/// | `text`, `comment` | Text, or a number if that is the `inputType` | `maxLength`; for numbers `min`, `max` and `step`. A `range` is from 0 to 100 by default. |
/// | `radiogroup`, `dropdown` | A choice's text | `choicesOrder`, `choicesMin`, `choicesMax`, `choicesStep`, and the items for none, refusing, not knowing and other |
/// | `checkbox`, `tagbox` | A list of those | The same, `minSelectedChoices`, `maxSelectedChoices` and `isExclusive` |
/// | `boolean` | `Yes` or `No` | `labelTrue`, `labelFalse` |
/// | `rating` | A number of the scale, by default 1 to 5 | `rateMin`, `rateMax`, `rateCount`, `rateStep`, `rateValues` and their labels |
/// | `matrix` | A column for each row | `rowOrder` |
/// | `panel`, `html` | None | Their texts, and a page's, are shown with the questions under them. Those of a page with no question are shown with all later ones. |
///
/// A question is required unless it says otherwise, and texts are taken in the survey's `locale`. The
/// description of an *other* choice, and a comment, are the answer `<name>-Comment`. Keys that only
/// style the page are ignored.
///
/// ```
/// let survey: agentbus_sim::Survey = r#"{
///     "id": "3f2c1a9e-5b7d-4c6a-9e21-0d8f4b7a6c55",
///     "title": "Getting around",
///     "pages": [{"name": "travel", "elements": [
///         {"name": "mode", "title": "How do you commute?", "type": "radiogroup",
///          "choices": ["Bus", {"text": "Bicycle"}]},
///         {"name": "ease", "title": "How easy is it?", "type": "rating", "max_rating": 7}
///     ]}]
/// }"#.parse()?;
/// assert_eq!(survey.questions().len(), 2);
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Survey(Arc<Contents>);

#[derive(Debug, PartialEq)]
struct Contents {
    id: String,
    title: String,
    description: String,
    questions: Vec<Question>,
    warnings: Vec<String>,
}

impl Survey {
    /// Reads a JSON file of up to 16 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_text(&path, LARGEST_FILE)?.parse::<Self>().in_file(path.as_ref())
    }

    /// Its UUID. One that has none gets one that follows from its contents.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its title.
    pub fn title(&self) -> &str {
        &self.0.title
    }

    /// What it is about.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The elements of all pages, in order.
    pub fn questions(&self) -> &[Question] {
        &self.0.questions
    }

    /// Its first 100 unknown keys, each with the nearest known one. They are also in the
    /// [outcome](crate::Outcome::warnings) of putting it to agents.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Asks the default model each question alone, after the messages in `opening`, which say who it
    /// is. This is for a [`do_survey`](crate::SimAgent::do_survey) of your own. Dropping the future
    /// abandons the call under way.
    pub async fn fill_in(&self, opening: &ChatRequest, turn: &mut Turn<'_>) -> Result<Vec<Answer>> {
        turn.toolbox().model()?;
        let mut answers = Vec::new();
        for question in self.questions() {
            answers.push(self.ask(question, answers.last(), Ok(opening.clone()), turn).await);
        }
        Ok(answers)
    }

    /// `before` is the answer to the question before.
    pub(crate) async fn ask(
        &self,
        question: &Question,
        before: Option<&Answer>,
        opening: Result<ChatRequest>,
        turn: &mut Turn<'_>,
    ) -> Answer {
        if !question.applies_after(before) {
            return Answer::new(question, Ok(Value::Null));
        }
        let schema = question.shuffled_schema(turn.random());
        let schema = object([("answer".to_owned(), schema)].into_iter().collect());
        let texts: String = question.description.lines().flat_map(|line| [line, "\n"]).collect();
        let prompt = format!(
            "You are filling in the survey \"{}\". {}\n{texts}Question: {}\n\
             Answer with only JSON that follows this schema: {schema}",
            self.title(),
            self.description(),
            question.title,
        );
        let answer = async {
            let request = opening?.user(prompt).format(OutputFormat::JsonSchema(schema));
            let mut reply: Value = turn.structured(&request).await?;
            Ok(question.normalize(reply.get_mut("answer").map(Value::take).unwrap_or_default()))
        };
        Answer::new(question, answer.await)
    }
}

impl FromStr for Survey {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        crate::files::check_unique_keys(json)?;
        let mut written: Value = serde_json::from_str(&LongIntegers::quote(json).0)?;
        written.sort_all_objects();
        let locale = written["locale"].as_str().map(str::to_owned);
        let source = Source { locale, ..Source::default() };
        let read = |survey: &mut Fields<'_>| Contents::read(survey, &written);
        let mut contents = Fields::read(&written, &source, "the survey".into(), read)?;
        contents.warnings = source.warnings.take();
        if contents.questions.is_empty() {
            let hint = contents.warnings.first().map(|it| format!("; {it}")).unwrap_or_default();
            return Err(Error::invalid(format!("the survey has no questions{hint}")));
        }
        contents.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Self(Arc::new(contents)))
    }
}

impl Contents {
    fn read(survey: &mut Fields<'_>, written: &Value) -> Result<Self> {
        let id = match survey.text("id")? {
            Some(id) => Uuid::parse_str(id.trim())
                .map_err(|cause| Error::invalid(format!("the id `{id}` is not a UUID: {cause}")))?,
            None => Uuid::new_v5(&Uuid::NAMESPACE_OID, written.to_string().as_bytes()),
        };
        survey.value("locale")?;
        let mut elements = Elements::default();
        for (number, page) in (1..).zip(survey.list("pages")?) {
            Fields::read(page, survey.source(), format!("page {number}"), |it| elements.page(it))?;
        }
        elements.children(survey)?;
        Ok(Self {
            id: id.to_string(),
            title: survey.text("title")?.unwrap_or_default(),
            description: survey.text("description")?.unwrap_or_default(),
            questions: elements.questions,
            warnings: Vec::new(),
        })
    }
}
