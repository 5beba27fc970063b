//! Checks arguments against a schema, and mends what clients are known to do to them: values sent
//! as strings, optional ones as `null` or `""`, names in camelCase. A free string is never altered.

use serde_json::Value;

use super::Arguments;
use super::schema::{Kind, Schema};
use crate::files::one_line;

/// On failure, says what is wrong and what would be right.
pub(super) fn coerce(schema: &Schema, arguments: Arguments) -> Result<Arguments, String> {
    object(schema, arguments, "")
}

fn object(schema: &Schema, given: Arguments, prefix: &str) -> Result<Arguments, String> {
    let Kind::Object { properties, required, open } = &schema.kind else { return Ok(given) };
    let mut checked = Arguments::new();
    for (key, given) in given {
        let exact = properties.iter().find(|(name, _)| *name == key);
        let Some((name, property)) =
            exact.or_else(|| properties.iter().find(|(name, _)| letters(name).eq(letters(&key))))
        else {
            if *open {
                checked.insert(key, given);
                continue;
            }
            let known: Vec<_> = properties.iter().map(|(name, _)| name.as_str()).collect();
            let known = if known.is_empty() { "It takes none".into() } else { format!("Known: {}", known.join(", ")) };
            return Err(format!("unknown argument `{prefix}{}`. {known}.", one_line(&key, 60)));
        };
        let is_free_string = matches!(property.kind, Kind::String) && !property.keywords.contains_key("enum");
        if (given.is_null() || given == "" && !is_free_string) && !required.contains(name) {
            continue;
        }
        if checked.insert(name.clone(), value(property, given, &format!("{prefix}{name}"))?).is_some() {
            return Err(format!("`{prefix}{name}` is given twice, in two spellings."));
        }
    }
    match required.iter().find(|name| !checked.contains_key(*name)) {
        Some(missing) => Err(format!("`{prefix}{missing}` is missing.")),
        None => Ok(checked),
    }
}

/// A name without its case and separators.
fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

fn value(schema: &Schema, given: Value, name: &str) -> Result<Value, String> {
    match (schema.loose, &schema.kind) {
        _ if given.is_null() && schema.nullable => Ok(given),
        (true, Kind::String) => Ok(given),
        (true, _) => Ok(strict(schema, given.clone(), name).unwrap_or(given)),
        (false, _) => strict(schema, given, name),
    }
}

fn strict(schema: &Schema, given: Value, name: &str) -> Result<Value, String> {
    let wrong =
        |wanted: &str, given: &Value| format!("`{name}` must be {wanted}, not {}.", one_line(&given.to_string(), 60));
    let checked = match (&schema.kind, convert(schema, given)) {
        (Kind::Object { .. }, Value::Object(members)) => object(schema, members, &format!("{name}."))?.into(),
        (Kind::Array(item), Value::Array(items)) => {
            let items =
                items.into_iter().enumerate().map(|(index, each)| value(item, each, &format!("{name}[{index}]")));
            items.collect::<Result<Value, _>>()?
        }
        (kind, converted) if kind.holds(&converted) => converted,
        (kind, converted) => {
            let article = if kind.name().starts_with(['a', 'i', 'o']) { "an" } else { "a" };
            return Err(wrong(&format!("{article} {}", kind.name()), &converted));
        }
    };
    if let Some(choices) =
        schema.keywords.get("enum").and_then(Value::as_array).filter(|choices| !choices.contains(&checked))
    {
        return Err(wrong(&format!("one of {}", Value::from(choices.clone())), &checked));
    }
    for (key, words, sign) in [("minimum", "at least", 1.0), ("maximum", "at most", -1.0)] {
        if let (Some(bound), Some(number)) = (schema.keywords.get(key).and_then(Value::as_f64), checked.as_f64())
            && sign * (number - bound) < 0.0
        {
            return Err(wrong(&format!("{words} {bound}"), &checked));
        }
    }
    Ok(checked)
}

/// The value as the declared type, where there is one plain way to read it so.
fn convert(schema: &Schema, given: Value) -> Value {
    match (&schema.kind, given) {
        (Kind::String, given @ (Value::Number(_) | Value::Bool(_))) => given.to_string().into(),
        (Kind::String, given) => given,
        (Kind::Boolean, Value::String(text)) => {
            text.trim().to_ascii_lowercase().parse().map_or(text.into(), Value::Bool)
        }
        (Kind::Array(item), Value::String(text)) => match serde_json::from_str(&text) {
            Ok(items @ Value::Array(_)) => items,
            _ if text.trim_start().starts_with('[') && !matches!(item.kind, Kind::String) => text.into(),
            _ => vec![text].into(),
        },
        (Kind::Array(_), one @ Value::Object(_)) => vec![one].into(),
        (_, Value::String(text)) => match serde_json::from_str(&text) {
            Ok(parsed @ (Value::Number(_) | Value::Object(_))) => convert(schema, parsed),
            _ => text.into(),
        },
        (Kind::Integer, Value::Number(number)) if number.is_f64() => match number.as_f64() {
            Some(whole) if whole.fract() == 0.0 && whole.abs() < 2f64.powi(53) => (whole as i64).into(),
            _ => number.into(),
        },
        (_, given) => given,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn run(arguments: Value) -> Result<Value, String> {
        let edit = json!({ "properties": { "old_text": { "type": "string" } }, "required": ["old_text"] });
        let schema = json!({ "properties": {
            "new_text": { "type": "string" }, "limit": { "type": "integer", "minimum": 0 }, "all": { "type": "boolean" },
            "action": { "enum": ["list"] }, "paths": { "items": { "type": "string" } }, "edits": { "items": edit }, "any": {},
        }});
        coerce(&Schema::of_tool(&schema).unwrap(), arguments.as_object().unwrap().clone()).map(Value::from)
    }

    #[test]
    fn mends_what_clients_do() {
        for (given, expected) in [
            (json!({ "limit": "3", "all": "True" }), json!({ "limit": 3, "all": true })),
            (json!({ "limit": 3.0, "new_text": 12 }), json!({ "limit": 3, "new_text": "12" })),
            (json!({ "limit": "", "all": null, "action": "", "paths": "", "newText": "" }), json!({ "new_text": "" })),
            (
                json!({ "paths": "[\"a\"]", "edits": "[{\"oldText\":\"1\"}]" }),
                json!({ "paths": ["a"], "edits": [{ "old_text": "1" }] }),
            ),
            (json!({ "paths": "[id].tsx", "any": [1] }), json!({ "paths": ["[id].tsx"], "any": [1] })),
        ] {
            assert_eq!(run(given), Ok(expected));
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (given, expected) in [
            (json!({ "limt": 1 }), "unknown argument `limt`. Known: new_text, limit, all, action, paths, edits, any."),
            (json!({ "limit": "many" }), "`limit` must be an integer, not \"many\"."),
            (json!({ "limit": -1 }), "`limit` must be at least 0, not -1."),
            (json!({ "action": "go" }), "`action` must be one of [\"list\"], not \"go\"."),
            (json!({ "edits": [{}] }), "`edits[0].old_text` is missing."),
            (json!({ "new_text": {} }), "`new_text` must be a string, not {}."),
            (json!({ "new_text": "a", "newText": "b" }), "`new_text` is given twice, in two spellings."),
        ] {
            assert_eq!(run(given), Err(expected.into()));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_free_string_is_never_altered(text in r#"\PC*|null|true| 1 |\[\]|\{\}|"a""#) {
            prop_assert_eq!(run(json!({ "new_text": text })), Ok(json!({ "new_text": text })));
        }
    }
}
