//! The prompts and resources that plugins offer, and telling a client when any list changes.

use std::time::Duration;

use rmcp::ErrorData;
use rmcp::model::{CompleteRequestParams, CompleteResult, GetPromptResponse, ReadResourceResponse};
use serde_json::{Value, json};

use super::calls::{Context, Invocation, Outcome, parse};
use super::{Connection, content};
use crate::registry::Catalogue;
use crate::tools::{Offer, Tool};

/// A session over HTTP can end with no word.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(super) enum List {
    Prompts,
    Resources,
    Templates,
}

pub(super) enum News {
    Tools,
    Prompts,
    Resources,
    Updated(String),
}

impl Connection {
    fn offers<'a>(&self, catalogue: &'a Catalogue) -> impl Iterator<Item = &'a Tool> {
        let mode = self.caller.mode;
        catalogue.offers.iter().map(|offer| &**offer).filter(move |offer| offer.suits(mode))
    }

    fn describe(&self, catalogue: &Catalogue, list: List) -> Vec<Value> {
        let describe = |tool: &Tool| {
            let mut json = json!({ "name": tool.name, "description": tool.description() });
            match (&tool.offer, list) {
                (Offer::Prompt, List::Prompts) => json["arguments"] = arguments(tool).collect(),
                (Offer::Resource { uri, mime_type }, List::Resources) if !uri.contains('{') => {
                    (json["uri"], json["mimeType"]) = (json!(uri), json!(mime_type));
                }
                (Offer::Resource { uri, mime_type }, List::Templates) if uri.contains('{') => {
                    (json["uriTemplate"], json["mimeType"]) = (json!(uri), json!(mime_type));
                }
                _ => return None,
            }
            Some(json)
        };
        self.offers(catalogue).filter_map(describe).collect()
    }

    pub(super) async fn list<T: serde::de::DeserializeOwned>(&self, list: List) -> Result<Vec<T>, ErrorData> {
        parse(self.describe(&*self.server.registry.refresh(self.server).await, list).into())
    }

    pub(super) async fn prompt(
        &self,
        invocation: Invocation,
        context: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        let catalogue = self.server.registry.refresh(self.server).await;
        if !self.offers(&catalogue).any(|it| it.name == invocation.name && matches!(it.offer, Offer::Prompt)) {
            return Err(ErrorData::invalid_params("There is no prompt with that name.", None));
        }
        match self.invoke(invocation, &context).await? {
            Outcome::NeedsInput(needed) => Ok(needed.into()),
            Outcome::Done(output) => content::of_prompt(output).map(Into::into),
            Outcome::Later(running) => content::of_prompt(running.output().await).map(Into::into),
        }
    }

    /// The invocation's name is the URI.
    pub(super) async fn resource(
        &self,
        asked: Invocation,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let (catalogue, uri) = (self.server.registry.refresh(self.server).await, asked.name.clone());
        let Some((name, (arguments, mime_type))) =
            self.offers(&catalogue).find_map(|it| Some((it.name.clone(), it.serves(&uri)?)))
        else {
            return Err(ErrorData::resource_not_found(
                "There is no resource with that URI.",
                Some(json!({ "uri": uri })),
            ));
        };
        match self.invoke(Invocation { name, arguments, ..asked }, &context).await? {
            Outcome::NeedsInput(needed) => Ok(needed.into()),
            Outcome::Done(output) => content::of_resource(output, &uri, mime_type).map(Into::into),
            Outcome::Later(running) => content::of_resource(running.output().await, &uri, mime_type).map(Into::into),
        }
    }

    /// From the values that the argument's schema lists.
    pub(super) async fn completions(&self, request: CompleteRequestParams) -> Result<CompleteResult, ErrorData> {
        let (catalogue, wanted) = (self.server.registry.refresh(self.server).await, json!(request.r#ref));
        let is_meant = |it: &&Tool| {
            wanted["name"] == it.name || matches!(&it.offer, Offer::Resource { uri, .. } if wanted["uri"] == **uri)
        };
        let schema = self.offers(&catalogue).find(is_meant).map(|it| json!(it.spec.input_schema)).unwrap_or_default();
        let choices = schema["properties"][&request.argument.name]["enum"].as_array().into_iter().flatten();
        let values: Vec<_> =
            choices.filter_map(Value::as_str).filter(|it| it.starts_with(&request.argument.value)).take(100).collect();
        parse(json!({ "completion": { "values": values } }))
    }

    /// Calls `tell` with each change that this client could see, until it leaves.
    pub(super) async fn watch<F: Future>(&self, is_gone: impl Fn() -> bool, tell: impl Fn(News) -> F) {
        let registry = self.server.registry;
        let (mut catalogues, mut updates) = (registry.subscribe(), registry.updates.subscribe());
        let lists = |catalogue: &Catalogue| {
            let [prompts, resources, templates] =
                [List::Prompts, List::Resources, List::Templates].map(|it| self.describe(catalogue, it));
            (self.listed(catalogue), prompts, (resources, templates))
        };
        let watch = async {
            let mut known = registry.refresh(self.server).await;
            while !is_gone() {
                tokio::select! {
                    Ok(()) = catalogues.changed() => {
                        let now = catalogues.borrow_and_update().clone();
                        let (old, new) = (lists(&known), lists(&now));
                        known = now;
                        for (news, has_changed) in [(News::Tools, old.0 != new.0), (News::Prompts, old.1 != new.1), (News::Resources, old.2 != new.2)] {
                            if has_changed {
                                tell(news).await;
                            }
                        }
                    }
                    Ok(uri) = updates.recv() => drop(tell(News::Updated(uri)).await),
                    () = tokio::time::sleep(CHECK_INTERVAL) => {}
                }
            }
        };
        self.closed.run_until_cancelled(watch).await;
    }
}

fn arguments(prompt: &Tool) -> impl Iterator<Item = Value> {
    let schema = &prompt.spec.input_schema;
    let is_required =
        |name: &str| schema.get("required").and_then(Value::as_array).is_some_and(|all| all.contains(&name.into()));
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    properties
        .map(move |(name, it)| json!({ "name": name, "description": it["description"], "required": is_required(name) }))
}
