//! Reads any JSON schema into the plain subset that every client accepts: inlined, with one type
//! for each value. One odd schema makes some clients drop the whole server.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
/// References can double a schema at each level.
const MAX_NODES: usize = 5000;
const MAX_DESCRIPTION: usize = 2048;

#[derive(Debug)]
pub(super) struct Schema {
    pub kind: Kind,
    /// The original allowed more than `kind` says, so a value that does not fit is left to the tool.
    pub loose: bool,
    pub nullable: bool,
    /// Its description and simple constraints.
    pub keywords: Map<String, Value>,
}

#[derive(Debug)]
pub(super) enum Kind {
    String,
    Integer,
    Number,
    Boolean,
    Array(Box<Schema>),
    /// `open`: it takes keys other than its properties.
    Object {
        properties: Vec<(String, Schema)>,
        required: Vec<String>,
        open: bool,
    },
}

impl Schema {
    pub(super) fn of_tool(json: &Value) -> Result<Self> {
        let no_arguments = serde_json::json!({ "type": "object", "properties": {} });
        let json = if json.as_object().is_none_or(Map::is_empty) { &no_arguments } else { json };
        let mut schema = Reader { root: json, following: Vec::new(), nodes: 0 }.read(json, 0)?;
        ensure!(matches!(schema.kind, Kind::Object { .. }), "its schema is not that of an object");
        schema.keywords.clear();
        Ok(Self { loose: false, ..schema })
    }

    pub(super) fn to_json(&self) -> Map<String, Value> {
        let mut json = Map::from_iter([("type".into(), self.kind.name().into())]);
        match &self.kind {
            Kind::Array(items) => _ = json.insert("items".into(), items.to_json().into()),
            Kind::Object { properties, required, open } => {
                let properties = properties.iter().map(|(name, schema)| (name.clone(), Value::from(schema.to_json())));
                json.insert("properties".into(), properties.collect());
                json.extend((!required.is_empty()).then(|| ("required".into(), required.clone().into())));
                // Some clients close every object that does not say otherwise.
                json.extend(open.then(|| ("additionalProperties".into(), true.into())));
            }
            _ => {}
        }
        json.extend(self.keywords.clone());
        json
    }

    fn anything() -> Self {
        Self { kind: Kind::String, loose: true, nullable: true, keywords: Map::new() }
    }
}

impl Kind {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Array(_) => "array",
            Self::Object { .. } => "object",
        }
    }

    pub(super) fn holds(&self, value: &Value) -> bool {
        match self {
            Self::Integer => value.is_i64() || value.is_u64(),
            _ => self.name() == type_of(value) || matches!(self, Self::Number) && value.is_number(),
        }
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

struct Reader<'a> {
    root: &'a Value,
    /// The references that are being inlined.
    following: Vec<&'a str>,
    nodes: usize,
}

impl<'a> Reader<'a> {
    fn read(&mut self, json: &'a Value, depth: usize) -> Result<Schema> {
        self.nodes += 1;
        ensure!(depth <= MAX_DEPTH && self.nodes <= MAX_NODES, "its schema is too deep or too large");
        let mut parts: Vec<Schema> = self.own(json, depth)?.into_iter().collect();
        if let Some(reference) = json["$ref"].as_str() {
            parts.push(self.follow(reference, depth)?);
        }
        for part in json["allOf"].as_array().into_iter().flatten() {
            parts.push(self.read(part, depth + 1)?);
        }
        let branches = ["anyOf", "oneOf"].into_iter().filter_map(|key| json[key].as_array()).flatten();
        let (nulls, branches): (Vec<_>, Vec<_>) = branches.partition(|branch| branch["type"] == "null");
        let branches = branches.into_iter().map(|branch| self.read(branch, depth + 1)).collect::<Result<Vec<_>>>()?;
        parts.extend(branches.into_iter().reduce(|a, b| merge(a, b, false)));
        let mut schema = parts.into_iter().reduce(|a, b| merge(a, b, true)).unwrap_or_else(Schema::anything);
        schema.nullable |= !nulls.is_empty();
        keep_keywords(json, &mut schema);
        Ok(schema)
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Result<Schema> {
        // A type that holds itself cannot be inlined.
        if self.following.contains(&reference) {
            let kind = Kind::Object { properties: Vec::new(), required: Vec::new(), open: true };
            return Ok(Schema { kind, ..Schema::anything() });
        }
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        self.following.push(reference);
        let schema =
            self.read(target.with_context(|| format!("its schema refers to {reference}, which it lacks"))?, depth + 1);
        self.following.pop();
        schema
    }

    /// What a schema says by itself, references and combinations aside.
    fn own(&mut self, json: &'a Value, depth: usize) -> Result<Option<Schema>> {
        let stated = json["type"].as_array().map_or(std::slice::from_ref(&json["type"]), Vec::as_slice);
        let mut types: Vec<_> = stated.iter().filter_map(Value::as_str).collect();
        if types.is_empty() {
            let implied = [("properties", "object"), ("items", "array")];
            let implied = implied.into_iter().filter_map(|(key, name)| json.get(key).map(|_| name));
            types = choices(json).map(type_of).chain(implied).collect();
        }
        let nullable = types.contains(&"null");
        types.retain(|&name| name != "null");
        types.dedup();
        let kind = match types.first().copied() {
            None => return Ok(None),
            Some("string") => Kind::String,
            Some("integer") => Kind::Integer,
            Some("number") => Kind::Number,
            Some("boolean") => Kind::Boolean,
            Some("array") => Kind::Array(Box::new(self.read(&json["items"], depth + 1)?)),
            Some("object") => {
                let listed =
                    json["properties"].as_object().into_iter().flatten().filter(|(_, schema)| **schema != false);
                let properties = listed.map(|(name, schema)| Ok((name.clone(), self.read(schema, depth + 1)?)));
                let properties = properties.collect::<Result<Vec<_>>>()?;
                let names = json["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let required = names.filter(|name| json["properties"].get(name).is_some_and(|it| *it != false));
                let is_combined = ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| json.get(key).is_some());
                let open = match json.get("additionalProperties") {
                    Some(others) => *others != false,
                    None => json.get("properties").is_none() && !is_combined || json.get("patternProperties").is_some(),
                };
                Kind::Object { properties, required: required.map(String::from).collect(), open }
            }
            Some(other) => bail!("its schema has the unknown type {other}"),
        };
        Ok(Some(Schema { kind, loose: types.len() > 1, nullable, keywords: Map::new() }))
    }
}

fn choices(json: &Value) -> impl Iterator<Item = &Value> {
    json["enum"].as_array().into_iter().flatten().chain(json.get("const"))
}

/// One schema for values that fit both (`both`), or either.
fn merge(mut a: Schema, mut b: Schema, both: bool) -> Schema {
    // A part that names no type, such as a lone `required`, adds nothing.
    let says_nothing = |schema: &Schema| schema.loose && schema.nullable && matches!(schema.kind, Kind::String);
    if both && (says_nothing(&a) || says_nothing(&b)) {
        return if says_nothing(&a) { b } else { a };
    }
    a.loose |= b.loose || a.kind.name() != b.kind.name() || !both && matches!(a.kind, Kind::Array(_));
    a.nullable |= b.nullable && !both;
    if let (Kind::Object { properties, required, open }, Kind::Object { properties: more, required: also, open: or }) =
        (&mut a.kind, b.kind)
    {
        for (name, schema) in more {
            match properties.iter().position(|(known, _)| *known == name) {
                Some(at) => {
                    let known = std::mem::replace(&mut properties[at].1, Schema::anything());
                    properties[at].1 = merge(known, schema, both);
                }
                None => properties.push((name, schema)),
            }
        }
        required.retain(|name| both != also.contains(name));
        required.extend(also.into_iter().filter(|_| both));
        *open |= or;
    }
    if !both {
        if let (Some(Value::Array(known)), Some(Value::Array(more))) =
            (a.keywords.get_mut("enum"), b.keywords.get_mut("enum"))
        {
            more.retain(|choice| !known.contains(choice));
            known.append(more);
            more.clone_from(known);
        }
        a.keywords.retain(|key, value| key == "description" || b.keywords.get(key) == Some(value));
    }
    if a.loose {
        a.keywords.retain(|key, _| key == "description");
    }
    a
}

fn keep_keywords(json: &Value, Schema { kind, keywords, loose, .. }: &mut Schema) {
    if let Some(description) = json["description"].as_str() {
        keywords.insert("description".into(), description.chars().take(MAX_DESCRIPTION).collect::<String>().into());
    }
    let choices: Vec<_> = choices(json).filter(|choice| kind.holds(choice)).cloned().collect();
    keywords.extend((!choices.is_empty() && !*loose).then(|| ("enum".into(), choices.into())));
    keywords.extend(
        json.get("default").filter(|default| kind.holds(default)).map(|default| ("default".into(), default.clone())),
    );
    let bounds: &[&str] = match kind {
        Kind::Integer | Kind::Number => &["minimum", "maximum"],
        Kind::String => &["minLength", "maxLength"],
        Kind::Array(_) => &["minItems", "maxItems"],
        _ => &[],
    };
    keywords.extend(bounds.iter().filter(|&&key| json[key].is_number()).map(|&key| (key.into(), json[key].clone())));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(property: Value, expected: Value) {
        let definitions = json!({ "Id": { "type": "integer", "format": "uint32" }, "Tree": { "type": "array", "items": { "$ref": "#/$defs/Tree" } } });
        let tool = json!({ "$schema": "x", "$defs": definitions, "properties": { "p": property } });
        assert_eq!(
            Value::from(Schema::of_tool(&tool).unwrap().to_json()),
            json!({ "type": "object", "properties": { "p": expected } })
        );
    }

    #[test]
    fn properties_get_one_plain_type() {
        check(json!({ "$ref": "#/$defs/Id", "description": "d" }), json!({ "type": "integer", "description": "d" }));
        check(json!({ "anyOf": [{ "type": "null" }, { "type": "boolean" }] }), json!({ "type": "boolean" }));
        check(json!({ "type": ["array", "null"] }), json!({ "type": "array", "items": { "type": "string" } }));
        check(json!(true), json!({ "type": "string" }));
        check(
            json!({ "oneOf": [{ "const": "a" }, { "const": "b" }] }),
            json!({ "type": "string", "enum": ["a", "b"] }),
        );
        check(json!({ "anyOf": [{ "const": "a" }, { "type": "string" }] }), json!({ "type": "string" }));
        let any_object = json!({ "type": "object", "properties": {}, "additionalProperties": true });
        check(json!({ "$ref": "#/$defs/Tree" }), json!({ "type": "array", "items": any_object }));
    }

    #[test]
    fn a_union_of_objects_becomes_one() {
        let branch = |kind, extra: &str| json!({ "properties": { "kind": { "const": kind }, extra: { "type": "number" } }, "required": ["kind", extra] });
        let schema =
            Schema::of_tool(&json!({ "oneOf": [branch("circle", "r"), branch("square", "side")] })).unwrap().to_json();
        assert_eq!(schema["required"], json!(["kind"]));
        assert_eq!(schema["properties"]["kind"]["enum"], json!(["circle", "square"]));
        assert_eq!(schema["properties"]["side"], json!({ "type": "number" }));
    }

    #[test]
    fn unusable_schemas_are_refused() {
        let doubling =
            (0..40).map(|n| (n.to_string(), json!({ "allOf": vec![json!({ "$ref": format!("#/d/{}", n + 1) }); 2] })));
        let doubling = json!({ "$ref": "#/d/25", "d": doubling.chain([("40".into(), json!({}))]).collect::<Value>() });
        for (schema, cause) in
            [(json!({ "type": "string" }), "object"), (json!({ "$ref": "http://x" }), "lacks"), (doubling, "too large")]
        {
            assert!(Schema::of_tool(&schema).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    fn is_plain(schema: &Value) -> bool {
        let keys = ["type", "properties", "required", "additionalProperties", "items", "enum"];
        let is_known = schema.as_object().is_some_and(|map| map.keys().all(|key| keys.contains(&key.as_str())));
        is_known
            && match schema["type"].as_str() {
                Some("object") => schema["properties"].as_object().is_some_and(|map| map.values().all(is_plain)),
                Some("array") => is_plain(&schema["items"]),
                other => other.is_some_and(|name| name != "null"),
            }
    }

    fn any_schema() -> impl Strategy<Value = Value> {
        let leaves = json!([true, false, {}, { "type": "null" }, { "type": ["integer", "string"] }, { "$ref": "#" },
            { "enum": [1, "a", null] }, { "type": "string", "format": "uri" }, { "type": "object" }, { "required": ["a"] }]);
        prop::sample::select(leaves.as_array().unwrap().clone()).prop_recursive(4, 20, 3, |inner| {
            let key = prop::sample::select(&["anyOf", "oneOf", "allOf", "items"][..]);
            prop_oneof![
                (key, prop::collection::vec(inner.clone(), 0..3)).prop_map(|(key, parts)| json!({ key: parts })),
                (inner.clone(), inner)
                    .prop_map(|(a, b)| json!({ "properties": { "a": a, "b": b }, "required": ["a"] })),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_schema_becomes_plain_and_stays_so(property in any_schema()) {
            let plain = Value::from(Schema::of_tool(&json!({ "properties": { "p": property } })).unwrap().to_json());
            prop_assert!(is_plain(&plain), "{plain}");
            prop_assert_eq!(Value::from(Schema::of_tool(&plain).unwrap().to_json()), plain);
        }
    }
}
