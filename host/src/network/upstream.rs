//! The user's own proxy, from the usual variables. Its credentials never reach a command.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Target;

#[derive(Debug, PartialEq)]
pub(super) struct Upstream {
    pub address: Target,
    /// A whole header line, or nothing.
    pub authorization: String,
}

impl Upstream {
    pub(super) fn for_target(target: &Target, variable: impl Fn(&str) -> Option<String>) -> io::Result<Option<Self>> {
        let either_case =
            |name: &str| variable(name).or_else(|| variable(&name.to_uppercase())).filter(|value| !value.is_empty());
        let url = either_case(if target.port == 80 { "http_proxy" } else { "https_proxy" })
            .or_else(|| either_case("all_proxy"));
        let is_exempt = |entry: &str| {
            let entry = entry.trim().to_ascii_lowercase();
            let name =
                entry.strip_suffix(&format!(":{}", target.port)).unwrap_or(&entry).trim_start_matches(['*', '.']);
            entry == "*" || target.host == name || !name.is_empty() && target.host.ends_with(&format!(".{name}"))
        };
        let exempt = target.is_local() || either_case("no_proxy").is_some_and(|list| list.split(',').any(is_exempt));
        let Some(url) = url.filter(|_| !exempt) else { return Ok(None) };
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", &url));
        let (user, authority) =
            rest.trim_end_matches('/').rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
        let address =
            Target::parse(authority.trim_end_matches('/'), 80).ok().filter(|_| scheme.eq_ignore_ascii_case("http"));
        let address = address.ok_or_else(|| {
            io::Error::other("the user's proxy is not an http:// one, which is all that mitten can use")
        })?;
        let basic = |user| BASE64_STANDARD.encode(percent_encoding::percent_decode_str(user).collect::<Vec<_>>());
        Ok(Some(Self {
            address,
            authorization: user
                .map(|user| format!("Proxy-Authorization: Basic {}\r\n", basic(user)))
                .unwrap_or_default(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(target: &str, proxy: &str) -> io::Result<Option<Upstream>> {
        let variables = [("HTTPS_PROXY", proxy), ("no_proxy", ".inside.test, other.test:8443")];
        let variable =
            |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        Upstream::for_target(&Target::parse(target, 443).unwrap(), variable)
    }

    #[test]
    fn the_usual_variables_choose_the_proxy() {
        let chosen = choose("a.test", "http://me:p%40ss@proxy.test:3128/").unwrap().unwrap();
        assert_eq!(
            (chosen.address.to_string(), chosen.authorization.as_str()),
            ("proxy.test:3128".into(), "Proxy-Authorization: Basic bWU6cEBzcw==\r\n")
        );
        for direct in ["x.inside.test", "other.test:8443", "localhost:1", "a.test:80"] {
            assert_eq!(choose(direct, "proxy.test:1").unwrap(), None);
        }
        assert!(choose("a.test", "socks5://proxy.test").is_err());
    }
}
