//! Makes tools of a component that knows nothing of mitten, from the WIT types of its exports.
//! `runtime::values` converts by the same rules.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use wit_parser::decoding::{DecodedWasm, decode};
use wit_parser::{Docs, Function, FunctionKind, Resolve, Type, TypeDefKind, WorldItem};

use crate::runtime::snake;

/// A type can name another twice, and so double at each level.
const MAX_NODES: usize = 5000;

/// Its exported functions in MCP's form. `export` says where each is; `unusable` why one cannot be a tool.
pub(super) fn tools(wasm: &[u8]) -> Result<Vec<Value>> {
    let DecodedWasm::Component(resolve, world) = decode(wasm)? else { bail!("it is a WIT package, not a component") };
    let mut functions = Vec::new();
    for (key, item) in &resolve.worlds[world].exports {
        let interface = resolve.name_world_key(key);
        match item {
            WorldItem::Function(function) => functions.push((String::new(), function)),
            // componentize-py exports its own start-up interface.
            WorldItem::Interface { id, .. } if !interface.starts_with("wasi:") && interface != "exports" => {
                functions
                    .extend(resolve.interfaces[*id].functions.values().map(|function| (interface.clone(), function)));
            }
            _ => {}
        }
    }
    functions.retain(|(_, function)| function.kind == FunctionKind::Freestanding);
    let describe = |(interface, function): &(String, &Function)| {
        let is_shared = functions.iter().filter(|(_, other)| other.name == function.name).count() > 1;
        let prefix = interface
            .split('@')
            .next()
            .and_then(|name| name.rsplit('/').next())
            .filter(|name| is_shared && !name.is_empty());
        let name = snake(&prefix.map_or(function.name.clone(), |prefix| format!("{prefix}-{}", function.name)));
        let (mut reader, no_docs) = (Reader { resolve: &resolve, nodes: 0 }, Docs::default());
        let returned = function.result.iter().try_for_each(|result| reader.schema(result).map(drop));
        match returned.and_then(|()| reader.object(function.params.iter().map(|it| (&it.name, &it.ty, &no_docs)))) {
            Ok(schema) => {
                let description = function.docs.contents.clone().unwrap_or_else(|| format!("Calls {}.", function.name));
                json!({ "name": name, "export": format!("{interface}#{}", function.name), "description": description, "inputSchema": schema })
            }
            Err(error) => json!({ "name": name, "unusable": error.to_string() }),
        }
    };
    Ok(functions.iter().map(describe).collect())
}

struct Reader<'a> {
    resolve: &'a Resolve,
    nodes: usize,
}

impl Reader<'_> {
    fn schema(&mut self, of: &Type) -> Result<Value> {
        self.nodes += 1;
        let whole = |least: i64, most: u64| json!({ "type": "integer", "minimum": least, "maximum": most });
        let id = match of {
            _ if self.nodes > MAX_NODES => bail!("its types are too large"),
            Type::Bool => return Ok(json!({ "type": "boolean" })),
            Type::U8 => return Ok(whole(0, u8::MAX.into())),
            Type::U16 => return Ok(whole(0, u16::MAX.into())),
            Type::U32 | Type::U64 => return Ok(json!({ "type": "integer", "minimum": 0 })),
            Type::S8 | Type::S16 | Type::S32 | Type::S64 => return Ok(json!({ "type": "integer" })),
            Type::F32 | Type::F64 => return Ok(json!({ "type": "number" })),
            Type::Char | Type::String => return Ok(json!({ "type": "string" })),
            Type::ErrorContext => bail!("it uses an error context"),
            Type::Id(id) => *id,
        };
        let resolve = self.resolve;
        Ok(match &resolve.types[id].kind {
            TypeDefKind::Type(inner) => self.schema(inner)?,
            TypeDefKind::Option(inner) => json!({ "anyOf": [self.schema(inner)?, { "type": "null" }] }),
            TypeDefKind::List(item) => json!({ "type": "array", "items": self.schema(item)? }),
            TypeDefKind::Record(record) => {
                self.object(record.fields.iter().map(|field| (&field.name, &field.ty, &field.docs)))?
            }
            TypeDefKind::Enum(names) => {
                json!({ "enum": names.cases.iter().map(|case| snake(&case.name)).collect::<Value>() })
            }
            TypeDefKind::Flags(names) => {
                json!({ "items": { "enum": names.flags.iter().map(|flag| snake(&flag.name)).collect::<Value>() } })
            }
            TypeDefKind::Variant(variant) => {
                self.choice(variant.cases.iter().map(|case| (case.name.as_str(), &case.ty)))?
            }
            TypeDefKind::Result(result) => self.choice([("ok", &result.ok), ("err", &result.err)].into_iter())?,
            TypeDefKind::Tuple(tuple) => {
                let (items, count) =
                    (tuple.types.iter().map(|item| self.schema(item)).collect::<Result<Value>>()?, tuple.types.len());
                json!({ "items": { "anyOf": items }, "minItems": count, "maxItems": count })
            }
            other => bail!("it uses a {}, which JSON cannot carry", other.as_str()),
        })
    }

    fn object<'f>(&mut self, fields: impl Iterator<Item = (&'f String, &'f Type, &'f Docs)>) -> Result<Value> {
        let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
        for (name, of, docs) in fields {
            let mut schema = self.schema(of)?;
            required.extend(schema.get("anyOf").is_none().then(|| snake(name)));
            if let Some(text) = &docs.contents {
                schema["description"] = text.as_str().into();
            }
            properties.insert(snake(name), schema);
        }
        Ok(json!({ "type": "object", "properties": properties, "required": required }))
    }

    /// An object with one member, named for the case. A case with no value takes `true`.
    fn choice<'c>(&mut self, cases: impl Iterator<Item = (&'c str, &'c Option<Type>)>) -> Result<Value> {
        let case = |(name, of): (&str, &Option<Type>)| {
            Ok((snake(name), of.as_ref().map_or(Ok(json!({ "type": "boolean" })), |of| self.schema(of))?))
        };
        Ok(
            json!({ "type": "object", "description": "Give exactly one.", "properties": cases.map(case).collect::<Result<Value>>()? }),
        )
    }
}
