//! Reads the pages, panels and questions of a survey.

use std::collections::BTreeSet;

use serde_json::{Number, Value};

use super::choices::{choices, rating, texts};
use super::fields::Fields;
use super::question::{Question, QuestionKind, Rules};
use crate::error::Result;

const TYPES: &str =
    "text, comment, radiogroup, dropdown, checkbox, tagbox, boolean, rating, matrix, panel or html";
/// Each question has a copy of the texts above it, and may have many generated choices.
const MAX_TEXT: usize = 64 << 20;

/// The questions found so far.
#[derive(Default)]
pub(super) struct Elements {
    pub(super) questions: Vec<Question>,
    names: BTreeSet<String>,
    /// The texts that stand above the next question.
    shown: Vec<String>,
    text_size: usize,
}

impl Elements {
    pub(super) fn page(&mut self, page: &mut Fields<'_>) -> Result<()> {
        page.value("name")?;
        self.container(page)
    }

    /// Reads what an object has under `elements`.
    pub(super) fn children(&mut self, parent: &mut Fields<'_>) -> Result<()> {
        for (number, element) in (1..).zip(parent.list("elements questions")?) {
            let name = element["name"].as_str().map(|name| format!(" (`{name}`)"));
            let place = format!("{}, element {number}{}", parent.place, name.unwrap_or_default());
            if element["visible"] != false || element["visibleIf"].is_string() {
                Fields::read(element, parent.source(), place, |it| self.element(it))?;
            }
        }
        Ok(())
    }

    fn container(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        fields.value("isRequired")?;
        let texts = [fields.text("title")?, fields.text("description")?];
        if fields.get("visible")? == Some(false) {
            return fields.list("elements questions").map(drop);
        }
        let (depth, count) = (self.shown.len(), self.questions.len());
        self.shown.extend(texts.into_iter().flatten());
        self.children(fields)?;
        // One with no question, such as a vignette, is what the later ones are about.
        if self.questions.len() > count {
            self.shown.truncate(depth);
        }
        Ok(())
    }

    fn element(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        let (kind, name) = (fields.word("type")?, fields.text("name")?);
        fields.value("visible")?;
        match &*kind.ok_or_else(|| fields.missing("type"))? {
            "html" => self.shown.extend(fields.text("html")?),
            "panel" => self.container(fields)?,
            kind => self.question(fields, kind, name.unwrap_or_default())?,
        }
        Ok(())
    }

    fn question(&mut self, fields: &mut Fields<'_>, kind: &str, name: String) -> Result<()> {
        let title = fields.text("title")?.or(fields.text("label")?).unwrap_or_else(|| name.clone());
        let (mut notes, mut rules, mut other) = (self.shown.clone(), Rules::default(), None);
        notes.extend(fields.text("description")?);
        let kind = match kind {
            "text" | "comment" => text(fields, &mut rules, &mut notes)?,
            "radiogroup" | "dropdown" => {
                let all;
                (all, other) = choices(fields, &mut rules)?;
                rules.exclusive.clear();
                QuestionKind::RadioGroup(all)
            }
            "checkbox" | "tagbox" => {
                let all;
                (all, other) = choices(fields, &mut rules)?;
                selection(fields, &mut rules, all.len())?;
                QuestionKind::Checkbox(all)
            }
            "boolean" => {
                for (key, answer) in [("labelTrue", "Yes"), ("labelFalse", "No")] {
                    notes.extend(fields.text(key)?.map(|text| format!("{answer} means: {text}")));
                }
                QuestionKind::Boolean
            }
            "rating" => rating(fields, &mut notes)?,
            "matrix" => matrix(fields, &mut rules)?,
            other => return Err(fields.fault(format!("the type `{other}` is not {TYPES}"))),
        };
        let required = fields.get("required isRequired")?.unwrap_or(true);
        let question =
            Question { name, title, description: notes.join("\n"), required, kind, rules };

        // SurveyJS stores both kinds of further text under this name.
        let comment = fields.text("commentText")?.unwrap_or_else(|| "Leave a comment.".to_owned());
        let comment = fields.flag("showCommentArea hasComment")?.then_some(comment);
        let request = other.as_ref().map(|other| format!("You chose \"{other}\". Describe it."));
        let further = comment.as_ref().or(request.as_ref()).map(|request| Question {
            name: format!("{}-Comment", question.name),
            title: format!("{} {request}", question.title),
            description: self.shown.join("\n"),
            required: comment.is_none(),
            kind: QuestionKind::Text,
            rules: Rules { follows: other.filter(|_| comment.is_none()), ..Rules::default() },
        });
        [question].into_iter().chain(further).try_for_each(|question| self.add(question, fields))
    }

    fn add(&mut self, question: Question, fields: &Fields<'_>) -> Result<()> {
        if question.name.is_empty() || !self.names.insert(question.name.clone()) {
            return Err(fields.fault("each element needs a name of its own"));
        }
        let text = format!("{} {} {}", question.title, question.description, question.schema());
        self.text_size += text.len();
        if self.text_size > MAX_TEXT {
            return Err(fields.fault("the questions' texts together have more than 64 MiB"));
        }
        let placeholders = text.split('{').skip(1).filter_map(|it| it.split(['}', '.']).next());
        if let Some(name) = placeholders.map(str::trim).find(|name| self.names.contains(*name)) {
            return Err(
                fields.fault(format!("`{{{name}}}` shows an answer, which is not supported"))
            );
        }
        self.questions.push(question);
        Ok(())
    }
}

fn text(
    fields: &mut Fields<'_>,
    rules: &mut Rules,
    notes: &mut Vec<String>,
) -> Result<QuestionKind> {
    // The height of a comment's box.
    fields.value("rows")?;
    let longest = fields.get::<i64>("maxLength")?.filter(|&length| length > 0);
    let input = fields.word("inputType")?.filter(|input| input != "text");
    let bounds = [("min", "minimum"), ("max", "maximum"), ("step", "multipleOf")];
    if let Some("number" | "range") = input.as_deref() {
        for (key, keyword) in bounds {
            rules.bounds.extend(fields.get::<Number>(key)?.map(|it| (keyword.into(), it.into())));
        }
        if input.as_deref() == Some("range") {
            // A browser's slider has these ends.
            rules.bounds.entry("minimum").or_insert(0.into());
            rules.bounds.entry("maximum").or_insert(100.into());
        }
        let number = |keyword| rules.bounds.get(keyword).and_then(Value::as_f64);
        let (min, max, step) = (number("minimum"), number("maximum"), number("multipleOf"));
        let is_off_step = |step: f64| ((min.unwrap_or(0.0) / step + 1e-9).fract()).abs() > 1e-6;
        if min.zip(max).is_some_and(|(min, max)| min > max) {
            return Err(fields.fault("`min` is above `max`"));
        }
        if step.is_some_and(|step| step <= 0.0 || is_off_step(step)) {
            return Err(fields.fault("`step` must be above 0, and `min` a multiple of it"));
        }
        return Ok(QuestionKind::Number);
    }
    for (key, _) in bounds {
        if fields.value(key)?.is_some() {
            return Err(fields.fault(format!("`{key}` is supported only for numbers")));
        }
    }
    rules.bounds.extend(longest.map(|length| ("maxLength".into(), length.into())));
    notes.extend(input.map(|input| format!("The answer's form: {input}")));
    Ok(QuestionKind::Text)
}

fn selection(fields: &mut Fields<'_>, rules: &mut Rules, choices: usize) -> Result<()> {
    let mut bound = |key| fields.get::<usize>(key).map(|bound| bound.filter(|&it| it > 0));
    let (least, most) = (bound("minSelectedChoices")?, bound("maxSelectedChoices")?);
    let ordinary = choices - rules.exclusive.len();
    if least.unwrap_or(1) > most.unwrap_or(ordinary).min(ordinary) {
        return Err(fields.fault("no set of its choices has a size within the bounds"));
    }
    rules.bounds.extend(most.map(|most| ("maxItems".into(), most.into())));
    if let Some(least) = least {
        rules
            .bounds
            .extend([("minItems".into(), least.into()), ("uniqueItems".into(), true.into())]);
    }
    Ok(())
}

fn matrix(fields: &mut Fields<'_>, rules: &mut Rules) -> Result<QuestionKind> {
    let (rows, columns) = (texts(fields, "rows")?, texts(fields, "columns")?);
    if fields.word("cellType")?.is_some_and(|cell| cell != "radio") {
        return Err(fields.fault("only the `cellType` `radio` is supported"));
    }
    if fields.word("rowOrder rowsOrder")?.is_some_and(|order| order == "random") {
        rules.shuffled = rows.len();
    }
    Ok(QuestionKind::Matrix { rows, columns })
}
