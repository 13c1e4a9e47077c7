//! Rewrites JSON Schemas into forms that providers take. Values are still checked against the originals.

use serde_json::{Map, Value, json};

const ALTERNATIVES: [&str; 3] = ["oneOf", "anyOf", "allOf"];

/// What [`without_bounds`] removes.
const BOUNDS: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength \
                      pattern minItems maxItems uniqueItems minProperties maxProperties";
const KNOWN_FORMATS: &str = "date-time time date duration email hostname uri ipv4 ipv6 uuid";

/// The schema of a tool's arguments as one plain object, unless it is that already.
pub(super) fn as_one_object(schema: &Value) -> Option<Value> {
    let is_plain = ALTERNATIVES.iter().all(|keyword| schema.get(keyword).is_none());
    if is_plain && schema.get("type").is_some() && schema.get("properties").is_some() {
        return None;
    }
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let (mut properties, mut required) = (Map::new(), Vec::new());
    gather(schema, &mut properties, &mut required);
    if !is_plain {
        root.retain(|keyword, _| !ALTERNATIVES.contains(&keyword.as_str()));
        root.insert("description".into(), format!("It must follow this schema: {schema}").into());
    }
    root.entry("type").or_insert("object".into());
    root.insert("properties".into(), properties.into());
    root.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    Some(root.into())
}

/// Adds the properties of all of a schema's forms, and the names that each form requires.
fn gather(schema: &Value, properties: &mut Map<String, Value>, required: &mut Vec<Value>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let known = properties.entry(name).or_insert_with(|| property.clone());
        if known == property {
            continue;
        }
        match known.get_mut("anyOf").and_then(Value::as_array_mut) {
            Some(forms) if forms.contains(property) => {}
            Some(forms) => forms.push(property.clone()),
            None => *known = json!({ "anyOf": [known, property] }),
        }
    }
    let mut names = schema["required"].as_array().cloned().unwrap_or_default();
    for keyword in ALTERNATIVES {
        let of_forms = schema[keyword].as_array().into_iter().flatten().map(|form| {
            let mut names = Vec::new();
            gather(form, properties, &mut names);
            names
        });
        let join = |mut all: Vec<Value>, more: Vec<Value>| {
            match keyword {
                "allOf" => all.extend(more),
                _ => all.retain(|name| more.contains(name)),
            }
            all
        };
        names.extend(of_forms.reduce(join).unwrap_or_default());
    }
    for name in names {
        if !required.contains(&name) {
            required.push(name);
        }
    }
}

/// Removes bounds and unknown formats, and turns each `oneOf` into an `anyOf`.
pub(super) fn without_bounds(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|keyword, value| match keyword.as_str() {
        "format" => KNOWN_FORMATS.split(' ').any(|known| value == known),
        keyword => !BOUNDS.split_whitespace().any(|bound| bound == keyword),
    });
    if let Some(forms) = fields.shift_remove("oneOf") {
        fields.entry("anyOf").or_insert(forms);
    }
    for (keyword, value) in fields {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(schemas)) => {
                schemas.values_mut().for_each(without_bounds);
            }
            ("anyOf" | "allOf" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(without_bounds);
            }
            ("items" | "additionalProperties", schema) => without_bounds(schema),
            _ => {}
        }
    }
}
