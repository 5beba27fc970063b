//! Has one tool for each greeting in its settings.

use std::collections::BTreeMap;

use mitten_sdk::json::json;
use mitten_sdk::{Result, Value, host, plugin};

fn greetings() -> Result<BTreeMap<String, String>> {
    host::settings()
}

#[plugin]
mod tools {
    #[catalogue]
    fn catalogue() -> Result<Vec<Value>> {
        host::log(host::Level::Warn, "making the catalogue");
        let schema = json!({
            "$defs": { "Times": { "type": "integer", "format": "uint32" } },
            "properties": { "times": { "anyOf": [{ "$ref": "#/$defs/Times" }, { "type": "null" }] } },
        });
        let broken = json!({ "name": "broken", "inputSchema": { "type": "array" } });
        Ok(greetings()?.keys().map(|name| json!({ "name": name, "inputSchema": schema })).chain([broken]).collect())
    }

    #[fallback]
    fn greet(name: &str, arguments: Value) -> Result<String> {
        Ok(greetings()?[name].repeat(arguments["times"].as_u64().unwrap_or(1) as usize))
    }
}
