//! `#[plugin]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, FnArg, Ident, Item, ItemFn, ItemMod, LitStr, Meta, Pat, Result, Token};

use crate::schema::{Field, Json, doc, string};

const HINTS: [&str; 5] = ["read_only", "additive", "idempotent", "open_world", "unlisted"];

struct Tool {
    function: Ident,
    doc: String,
    hints: Vec<&'static str>,
    parameters: Vec<Field>,
    /// The JSON members that make it a prompt or a resource.
    offer: String,
}

pub(crate) fn expand(mut module: ItemMod) -> Result<TokenStream> {
    let Some((_, items)) = &mut module.content else {
        return Err(Error::new_spanned(&module, "#[plugin] needs a module with a body"));
    };
    let (mut tools, mut catalogue, mut fallback, mut work) = (Vec::new(), None, None, TokenStream::new());
    for item in items.iter_mut() {
        let Item::Fn(function) = item else { continue };
        if let Some(attribute) = ["tool", "prompt", "resource"].into_iter().find_map(|name| take(name, function)) {
            tools.push(Tool::parse(function, &attribute)?);
        } else if take("catalogue", function).is_some() {
            catalogue = Some(function.sig.ident.clone());
        } else if take("fallback", function).is_some() {
            fallback = Some(function.sig.ident.clone());
        } else if take("job", function).is_some() {
            let (name, sdk) = (&function.sig.ident, quote!(::mitten_sdk::expansion));
            work.extend(quote!("#job" => { #sdk::reply(&self::#name(#sdk::input())); Ok(String::new().into()) }));
        } else if take("step", function).is_some() {
            let name = &function.sig.ident;
            work.extend(quote!("#step" => { self::#name(); Ok(String::new().into()) }));
        }
    }
    if catalogue.is_some() != fallback.is_some() {
        return Err(Error::new_spanned(catalogue.or(fallback), "#[catalogue] and #[fallback] go together"));
    }
    items.push(Item::Verbatim(quote!(
        #[allow(unused_imports)]
        use super::*;
    )));
    items.push(Item::Verbatim(sections(&tools, catalogue.is_some())));
    items.push(Item::Verbatim(handler(&tools, &work, catalogue, fallback)));
    Ok(quote! {
        // Only the component exports the tools, so a native build sees them as unused.
        #[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
        #module
    })
}

fn take(name: &str, function: &mut ItemFn) -> Option<Attribute> {
    let index = function.attrs.iter().position(|attribute| attribute.path().is_ident(name))?;
    Some(function.attrs.remove(index))
}

/// The custom sections from which the host reads the manifest and the tools.
fn sections(tools: &[Tool], dynamic: bool) -> TokenStream {
    let mut json = Json::default();
    json.text(&format!(r#"{{"dynamic":{dynamic},"tools":["#));
    for (index, tool) in tools.iter().enumerate() {
        json.text(if index == 0 { "" } else { "," });
        tool.describe(&mut json);
    }
    json.text("]}");
    let constants = json.constants();
    quote! {
        #[allow(unsafe_code)]
        const _: () = {
            #constants
            #[cfg_attr(target_family = "wasm", unsafe(link_section = "mitten:tools"))]
            static TOOLS: [u8; LEN] = ::mitten_sdk::expansion::concat(PARTS);

            const TOML: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.toml"));
            #[cfg_attr(target_family = "wasm", unsafe(link_section = "mitten:manifest"))]
            static MANIFEST: [u8; TOML.len()] = ::mitten_sdk::expansion::concat(&[TOML]);
        };
    }
}

fn handler(tools: &[Tool], work: &TokenStream, catalogue: Option<Ident>, fallback: Option<Ident>) -> TokenStream {
    let arms = tools.iter().map(Tool::arm);
    let otherwise = match fallback {
        Some(fallback) => quote!(self::#fallback(tool, ::mitten_sdk::expansion::parse(arguments)?).map(Into::into)),
        None => quote!(Err(::mitten_sdk::Error::new(format!("There is no tool {tool}.")))),
    };
    let catalogue = match catalogue {
        Some(catalogue) => quote! {
            self::#catalogue().map(|tools| ::mitten_sdk::Value::Array(tools).to_string()).map_err(|error| error.to_string())
        },
        None => quote!(Ok("[]".into())),
    };
    quote! {
        #[allow(unsafe_code)]
        const _: () = {
            fn dispatch(tool: &str, arguments: &str) -> ::mitten_sdk::Result<::mitten_sdk::Output> {
                match tool {
                    #(#arms)*
                    #work
                    _ => #otherwise,
                }
            }

            struct Handler;

            impl ::mitten_sdk::bindings::exports::mitten::plugin::handler::Guest for Handler {
                fn call(tool: String, arguments: String) -> ::mitten_sdk::Output {
                    ::mitten_sdk::expansion::finish(dispatch(&tool, &arguments))
                }

                fn catalogue() -> ::core::result::Result<String, String> {
                    #catalogue
                }
            }

            #[cfg(target_family = "wasm")]
            ::mitten_sdk::bindings::export!(Handler);
        };
    }
}

impl Tool {
    fn parse(function: &mut ItemFn, attribute: &Attribute) -> Result<Self> {
        let (mut hints, mut offer) = (Vec::new(), String::new());
        if attribute.path().is_ident("prompt") {
            (hints, offer) = (vec!["read_only"], r#""prompt":true,"#.into());
        } else if attribute.path().is_ident("resource") {
            let values = attribute.parse_args_with(Punctuated::<LitStr, Token![,]>::parse_separated_nonempty)?;
            let members =
                ["uri", "mimeType"].iter().zip(values).map(|(key, it)| format!(r#""{key}":{},"#, string(&it.value())));
            (hints, offer) = (vec!["read_only"], members.collect());
        } else if !matches!(attribute.meta, Meta::Path(_)) {
            attribute.parse_nested_meta(|meta| {
                let hint = HINTS.into_iter().find(|hint| meta.path.is_ident(hint));
                hints.push(hint.ok_or_else(|| meta.error(format!("expected one of: {}", HINTS.join(", "))))?);
                Ok(())
            })?;
        }
        let description = doc(&function.attrs);
        if description.is_empty() {
            return Err(Error::new_spanned(&function.sig.ident, "a tool needs a doc comment: the model reads it"));
        }
        // A tool's parameters are its schema, however many there are.
        function.attrs.push(syn::parse_quote!(#[allow(clippy::too_many_arguments)]));
        let parameters = function.sig.inputs.iter_mut().map(parameter).collect::<Result<_>>()?;
        Ok(Self { function: function.sig.ident.clone(), doc: description, hints, parameters, offer })
    }

    fn describe(&self, json: &mut Json) {
        let has = |hint| self.hints.contains(&hint);
        json.text(&format!(
            concat!(
                r#"{{{}"name":{},"description":{},"listed":{},"annotations":{{"readOnlyHint":{},"#,
                r#""destructiveHint":{},"idempotentHint":{},"openWorldHint":{}}},"inputSchema":{{"#
            ),
            self.offer,
            string(&self.function.unraw().to_string()),
            string(&self.doc),
            !has("unlisted"),
            has("read_only"),
            !has("read_only") && !has("additive"),
            has("read_only") || has("idempotent"),
            has("open_world"),
        ));
        json.object(&self.parameters);
        json.text("}}");
    }

    fn arm(&self) -> TokenStream {
        let (function, name) = (&self.function, self.function.unraw().to_string());
        let names: Vec<_> = self.parameters.iter().map(|parameter| &parameter.name).collect();
        let types = self.parameters.iter().map(|parameter| &parameter.ty);
        quote! {
            #name => {
                #[derive(::mitten_sdk::expansion::serde::Deserialize)]
                #[serde(crate = "::mitten_sdk::expansion::serde")]
                struct Arguments { #(#names: #types),* }
                let Arguments { #(#names),* } = ::mitten_sdk::expansion::parse(arguments)?;
                self::#function(#(#names),*).map(Into::into)
            }
        }
    }
}

/// Reads a parameter, and takes off its doc comment, which Rust does not allow there.
fn parameter(input: &mut FnArg) -> Result<Field> {
    if let FnArg::Typed(typed) = input
        && let Pat::Ident(pattern) = &*typed.pat
    {
        let field = Field { name: pattern.ident.clone(), ty: (*typed.ty).clone(), doc: doc(&typed.attrs) };
        typed.attrs.retain(|attribute| !attribute.path().is_ident("doc"));
        return Ok(field);
    }
    Err(Error::new_spanned(input, "a tool's parameter must be a plain name"))
}
