//! Calls an export of a plain component: JSON to WIT values, and back.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use wasmtime::Store;
use wasmtime::component::{Instance, Type, Val};

use super::Guest;
use crate::tools::Output;

/// `export` is `INTERFACE#FUNCTION`, with no interface for a function of the world itself.
pub(super) async fn call(
    store: &mut Store<Guest>,
    instance: Instance,
    export: &str,
    arguments: &str,
) -> wasmtime::Result<Output> {
    let (interface, name) = export.split_once('#').unwrap_or(("", export));
    let interface = instance.get_export_index(&mut *store, None, interface);
    let function = instance
        .get_export_index(&mut *store, interface.as_ref(), name)
        .and_then(|index| instance.get_func(&mut *store, index));
    let function = function.ok_or_else(|| wasmtime::format_err!("it has no export {export}"))?;
    let (signature, arguments): (_, Value) = (function.ty(&*store), serde_json::from_str(arguments)?);
    let parameters =
        match signature.params().map(|(name, of)| member(&arguments, name, &of)).collect::<Result<Vec<_>>>() {
            Ok(parameters) => parameters,
            Err(error) => return Ok(Output::error(format!("{error:#}."))),
        };
    let mut results = vec![Val::Bool(false); signature.results().len()];
    function.call_async(&mut *store, &parameters, &mut results).await?;
    let (result, is_error) = match results.pop() {
        Some(Val::Result(Ok(value))) => (value.map(|value| *value), false),
        Some(Val::Result(Err(value))) => (value.map(|value| *value), true),
        other => (other, false),
    };
    let text = match result.map(to_json) {
        Some(Value::String(text)) => text,
        Some(other) => other.to_string(),
        None => if is_error { "It failed." } else { "Done." }.into(),
    };
    Ok(Output { is_error, ..Output::text(text) })
}

/// A WIT name as JSON spells it.
pub(crate) fn snake(name: &str) -> String {
    name.replace('-', "_")
}

fn member(object: &Value, name: &str, of: &Type) -> Result<Val> {
    from_json(&object[snake(name)], of).with_context(|| format!("`{}`", snake(name)))
}

fn from_json(json: &Value, of: &Type) -> Result<Val> {
    fn plain<T: serde::de::DeserializeOwned>(json: &Value) -> Result<T> {
        Ok(T::deserialize(json)?)
    }
    fn named<'a>(wanted: &Value, mut names: impl Iterator<Item = &'a str>) -> Result<String> {
        let name = names.find(|name| *wanted == snake(name));
        name.map(String::from).with_context(|| format!("{wanted} is not one of its names"))
    }
    let items = || json.as_array().context("expected an array");
    // The one member of a variant or a result.
    let choice = || {
        let members = json.as_object().filter(|members| members.len() == 1).context("expected exactly one case")?;
        members.iter().next().context("expected a case")
    };
    let payload = |json: &Value, of: Option<Type>| {
        ensure!(of.is_some() || *json != false, "a case with no value takes true");
        of.map(|of| from_json(json, &of).map(Box::new)).transpose()
    };
    Ok(match of {
        Type::Bool => Val::Bool(plain(json)?),
        Type::S8 => Val::S8(plain(json)?),
        Type::U8 => Val::U8(plain(json)?),
        Type::S16 => Val::S16(plain(json)?),
        Type::U16 => Val::U16(plain(json)?),
        Type::S32 => Val::S32(plain(json)?),
        Type::U32 => Val::U32(plain(json)?),
        Type::S64 => Val::S64(plain(json)?),
        Type::U64 => Val::U64(plain(json)?),
        Type::Float32 => Val::Float32(plain(json)?),
        Type::Float64 => Val::Float64(plain(json)?),
        Type::Char => Val::Char(plain(json)?),
        Type::String => Val::String(plain(json)?),
        Type::List(list) => Val::List(items()?.iter().map(|item| from_json(item, &list.ty())).collect::<Result<_>>()?),
        Type::Record(record) => Val::Record(
            record.fields().map(|it| Ok((it.name.into(), member(json, it.name, &it.ty)?))).collect::<Result<_>>()?,
        ),
        Type::Tuple(tuple) => {
            ensure!(items()?.len() == tuple.types().len(), "expected {} items", tuple.types().len());
            Val::Tuple(
                items()?.iter().zip(tuple.types()).map(|(item, of)| from_json(item, &of)).collect::<Result<_>>()?,
            )
        }
        Type::Enum(names) => Val::Enum(named(json, names.names())?),
        Type::Flags(names) => {
            Val::Flags(items()?.iter().map(|item| named(item, names.names())).collect::<Result<_>>()?)
        }
        Type::Option(option) => Val::Option(payload(json, Some(option.ty()).filter(|_| !json.is_null()))?),
        Type::Variant(variant) => {
            let (name, value) = choice()?;
            let case = variant
                .cases()
                .find(|case| snake(case.name) == *name)
                .with_context(|| format!("there is no case {name}"))?;
            Val::Variant(case.name.into(), payload(value, case.ty)?)
        }
        Type::Result(result) => Val::Result(match choice()? {
            (name, value) if name == "ok" => Ok(payload(value, result.ok())?),
            (name, value) if name == "err" => Err(payload(value, result.err())?),
            (name, _) => bail!("there is no case {name}"),
        }),
        _ => bail!("JSON cannot carry its type"),
    })
}

fn to_json(value: Val) -> Value {
    let case = |name: &str, value: Option<Box<Val>>| json!({ snake(name): value.map_or(true.into(), |value| to_json(*value)) });
    match value {
        Val::Bool(value) => value.into(),
        Val::S8(value) => value.into(),
        Val::U8(value) => value.into(),
        Val::S16(value) => value.into(),
        Val::U16(value) => value.into(),
        Val::S32(value) => value.into(),
        Val::U32(value) => value.into(),
        Val::S64(value) => value.into(),
        Val::U64(value) => value.into(),
        Val::Float32(value) => value.to_string().parse::<f64>().ok().into(),
        Val::Float64(value) => value.into(),
        Val::Char(value) => value.to_string().into(),
        Val::String(value) => value.into(),
        Val::List(items) | Val::Tuple(items) => items.into_iter().map(to_json).collect(),
        Val::Record(fields) => fields.into_iter().map(|(name, value)| (snake(&name), to_json(value))).collect(),
        Val::Enum(name) => snake(&name).into(),
        Val::Flags(names) => names.iter().map(|name| snake(name)).collect(),
        Val::Option(value) => value.map_or(Value::Null, |value| to_json(*value)),
        Val::Variant(name, value) => case(&name, value),
        Val::Result(Ok(value)) => case("ok", value),
        Val::Result(Err(value)) => case("err", value),
        // A function with any other type is not made a tool.
        _ => Value::Null,
    }
}
