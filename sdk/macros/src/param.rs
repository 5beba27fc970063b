//! `#[param]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Fields, Result};

use crate::schema::{Field, Json, doc, strings};

pub(crate) fn expand(item: DeriveInput) -> Result<TokenStream> {
    let mut json = Json::default();
    match &item.data {
        Data::Enum(data) if data.variants.iter().all(|variant| variant.fields.is_empty()) => {
            let names = data.variants.iter().map(|variant| snake_case(&variant.ident.to_string()));
            json.text(&format!(r#""type":"string","enum":{}"#, strings(names)));
        }
        Data::Struct(data) if matches!(data.fields, Fields::Named(_)) => {
            let fields = data.fields.iter().filter_map(|field| {
                Some(Field { name: field.ident.clone()?, ty: field.ty.clone(), doc: doc(&field.attrs) })
            });
            json.object(&fields.collect::<Vec<_>>());
        }
        _ => return Err(Error::new_spanned(&item.ident, "expected a struct with named fields, or a plain enum")),
    }
    let (name, constants) = (&item.ident, json.constants());
    Ok(quote! {
        #[derive(::mitten_sdk::expansion::serde::Deserialize)]
        #[serde(crate = "::mitten_sdk::expansion::serde", rename_all = "snake_case")]
        #item

        impl ::mitten_sdk::Param for #name {
            const SCHEMA: &'static str = {
                #constants
                const BYTES: &[u8] = &::mitten_sdk::expansion::concat::<LEN>(PARTS);
                match ::core::str::from_utf8(BYTES) {
                    Ok(schema) => schema,
                    Err(_) => unreachable!(),
                }
            };
        }
    })
}

/// A variant's name as serde's `snake_case` spells it.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
