//! JSON that is put together at compile time, from text and from the constants of `Param` types.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Attribute, Expr, ExprLit, GenericArgument, Ident, Lit, Meta, PathArguments, Type};

/// A parameter of a tool, or a field of a struct.
pub(crate) struct Field {
    pub name: Ident,
    pub ty: Type,
    pub doc: String,
}

#[derive(Default)]
pub(crate) struct Json(Vec<TokenStream>);

impl Json {
    pub(crate) fn text(&mut self, text: &str) {
        self.0.push(quote!(#text));
    }

    /// Adds the members of an object's schema.
    pub(crate) fn object(&mut self, fields: &[Field]) {
        self.text(r#""type":"object","properties":{"#);
        for (index, field) in fields.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            self.text(&format!("{comma}{}:{{", string(&field.name.unraw().to_string())));
            self.schema_of(inside("Option", &field.ty).unwrap_or(&field.ty));
            if !field.doc.is_empty() {
                self.text(&format!(r#","description":{}"#, string(&field.doc)));
            }
            self.text("}");
        }
        let required = fields.iter().filter(|field| inside("Option", &field.ty).is_none());
        self.text(&format!(r#"}},"required":{}"#, strings(required.map(|field| field.name.unraw().to_string()))));
    }

    fn schema_of(&mut self, ty: &Type) {
        if let Some(item) = inside("Vec", ty) {
            self.text(r#""type":"array","items":{"#);
            self.schema_of(item);
            self.text("}");
        } else {
            self.0.push(quote!(<#ty as ::mitten_sdk::Param>::SCHEMA));
        }
    }

    /// Declares `PARTS` and `LEN`, from which `concat::<LEN>(PARTS)` gives the bytes.
    pub(crate) fn constants(&self) -> TokenStream {
        let parts = &self.0;
        quote! {
            const PARTS: &[&str] = &[#(#parts),*];
            const LEN: usize = ::mitten_sdk::expansion::concat_len(PARTS);
        }
    }
}

/// The `T` of `wrapper<T>`.
fn inside<'a>(wrapper: &str, ty: &'a Type) -> Option<&'a Type> {
    let Type::Path(path) = ty else { return None };
    let segment = path.path.segments.last().filter(|segment| segment.ident == wrapper)?;
    let PathArguments::AngleBracketed(generics) = &segment.arguments else { return None };
    match generics.args.first()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

/// A doc comment with its wrapped lines joined.
pub(crate) fn doc(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    });
    let lines: Vec<_> = lines.collect();
    let paragraphs = lines.split(String::is_empty).filter(|lines| !lines.is_empty());
    paragraphs.map(|lines| lines.join(" ")).collect::<Vec<_>>().join("\n")
}

pub(crate) fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(crate) fn strings(texts: impl Iterator<Item = String>) -> String {
    serde_json::Value::from_iter(texts).to_string()
}
