//! The rules of `mitten plugin audit --policy`.

use anyhow::Result;
use serde::Deserialize;

use super::audit::Report;
use crate::files::one_line;
use crate::network::Rule;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Policy {
    /// Capabilities, whole (`http`) or in part (`workspace:write`).
    deny: Vec<String>,
    /// If given, the only hosts that may be asked for.
    hosts: Option<Vec<String>>,
    deny_dangers: bool,
    require_signature: bool,
    /// Plugins that the rules pass over. Built-ins always are.
    except: Vec<String>,
}

impl Policy {
    pub(super) fn violations(&self, report: &Report) -> Result<Vec<String>> {
        self.deny.iter().try_for_each(|rule| check_rule(rule))?;
        let hosts = self
            .hosts
            .as_ref()
            .map(|hosts| hosts.iter().map(|host| Rule::parse(host)).collect::<Result<Vec<_>>>())
            .transpose()?;
        if report.state == "built in" || self.except.contains(&report.name) {
            return Ok(Vec::new());
        }
        let is_denied = |key: &&String| {
            let is_unlisted = |host: &str| {
                hosts
                    .as_ref()
                    .is_some_and(|hosts| !Rule::parse(host).is_ok_and(|it| hosts.iter().any(|rule| rule.includes(&it))))
            };
            self.deny.iter().any(|rule| forbids(rule, key)) || key.strip_prefix("http:").is_some_and(is_unlisted)
        };
        let mut found: Vec<_> =
            report.asked.iter().filter(is_denied).map(|key| format!("it asks for {}", one_line(key, 200))).collect();
        found.extend(report.dangers.iter().filter(|_| self.deny_dangers).map(|danger| format!("it {danger}")));
        found.extend((self.require_signature && report.signed_by.is_none()).then(|| "no trusted key signed it".into()));
        Ok(found)
    }
}

/// A misspelt rule would pass everything.
fn check_rule(rule: &str) -> Result<()> {
    match rule.split_once(':').unwrap_or((rule, "")) {
        ("workspace", "" | "read" | "write") | ("http", "") | ("process" | "tool", _) => Ok(()),
        ("http", host) => Rule::parse(host).map(drop),
        _ => anyhow::bail!("`{rule}` is not a capability: use workspace, workspace:write, http, process or tool"),
    }
}

/// Whether `key` could do any of what `rule` denies. A command can change files and start any
/// program, and nothing in a manifest says what another tool does.
fn forbids(rule: &str, key: &str) -> bool {
    let [denied, asked] = [rule, key].map(|text| text.split_once(':').unwrap_or((text, "")));
    match (denied, asked) {
        (("workspace", "write"), ("workspace", access)) => access == "write",
        (("workspace" | "process", _), ("process" | "tool", _)) | (("workspace", _), ("workspace", _)) => true,
        (("http", one), ("http", other)) if !one.is_empty() => match (Rule::parse(one), Rule::parse(other)) {
            (Ok(one), Ok(other)) => one.includes(&other) || other.includes(&one),
            _ => true,
        },
        ((kind, part), (other, detail)) => kind == other && (part.is_empty() || part == detail),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_forbids_whatever_could_break_it() {
        for (rule, key) in [
            ("workspace:read", "workspace:write"),
            ("workspace:write", "process:ls"),
            ("process", "tool:run"),
            ("process:curl", "process:*"),
            ("http:a.b.test", "http:*.b.test"),
            ("tool", "tool:search"),
        ] {
            assert!(forbids(rule, key), "{rule} {key}");
        }
        for (rule, key) in [("workspace:write", "workspace:read"), ("http:a.test", "http:b.test"), ("tool:a", "tool:b")]
        {
            assert!(!forbids(rule, key), "{rule} {key}");
        }
        check_rule("workspace:wirte").unwrap_err();
    }
}
