//! Which hosts and addresses may be reached. Nothing here touches the network.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};

/// The ports that a name alone stands for.
const WEB_PORTS: [u16; 2] = [443, 80];
const LOCALHOST: &str = "localhost";

/// A host in one spelling: lower case, with no brackets, and `localhost` for the loopback address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub host: String,
    pub port: u16,
}

/// `example.com`, `*.example.com`, `example.com:22` or `localhost:5432`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    host: String,
    port: Option<u16>,
}

/// How far an address is from the public internet, or how far a rule lets a name lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Public,
    /// A company's mirror is often here, so a name that the user spelled out may be too.
    Private,
    /// This machine, or a cloud's metadata service. Only naming the address itself vouches for it.
    Local,
}

impl Rule {
    /// It also takes a URL, as users paste them.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let rest = text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest);
            let (wildcard, rest) = rest.strip_prefix("*.").map_or(("", rest), |rest| ("*.", rest));
            let (host, port) = split(rest.split('/').next().unwrap_or_default())?;
            ensure!(port.is_some() || host != LOCALHOST, "a local service needs its port, as in localhost:5432");
            ensure!(
                wildcard.is_empty() || host.contains('.') && host.parse::<IpAddr>().is_err(),
                "that wildcard is too wide"
            );
            Ok(Self { host: format!("{wildcard}{host}"), port })
        };
        parse().with_context(|| format!("`{}` is not a host", crate::files::one_line(text, 80)))
    }

    /// The port, if this names a service on this machine.
    pub(super) fn local_port(&self) -> Option<u16> {
        self.port.filter(|_| self.host == LOCALHOST)
    }

    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.reach(target).is_some()
    }

    /// Whether it allows all that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let ports = other.port.map_or(WEB_PORTS.to_vec(), |port| vec![port]);
        ports.into_iter().all(|port| self.covers(&Target { host: other.host.clone(), port }))
    }

    pub(super) fn reach(&self, target: &Target) -> Option<Reach> {
        if !self.port.map_or(WEB_PORTS.contains(&target.port), |port| port == target.port) {
            return None;
        }
        match self.host.strip_prefix('*') {
            Some(suffix) => target.host.ends_with(suffix).then_some(Reach::Public),
            None if self.host != target.host => None,
            None if self.host == LOCALHOST || self.host.parse::<IpAddr>().is_ok() => Some(Reach::Local),
            None => Some(Reach::Private),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)?
        } else {
            f.write_str(&self.host)?
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Target {
    pub(crate) fn parse(authority: &str, usual_port: u16) -> Result<Self> {
        split(authority).map(|(host, port)| Self { host, port: port.unwrap_or(usual_port) })
    }

    pub(super) fn local(port: u16) -> Self {
        Self { host: LOCALHOST.into(), port }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.host == LOCALHOST
    }

    /// The rule that would allow it.
    pub(super) fn rule(&self) -> Rule {
        Rule {
            host: self.host.clone(),
            port: Some(self.port).filter(|port| self.is_local() || !WEB_PORTS.contains(port)),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Rule { host: self.host.clone(), port: Some(self.port) }.fmt(f)
    }
}

fn split(authority: &str) -> Result<(String, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (
            host,
            Some(port.parse().ok().filter(|&port| port > 0).context("its port is not a number from 1 to 65535")?),
        ),
        None => (authority, None),
    };
    let host = match host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .unwrap_or(host)
        .parse::<IpAddr>()
        .map(|it| it.to_canonical())
    {
        Ok(address) if address == Ipv4Addr::LOCALHOST || address.is_ipv6() && address.is_loopback() => LOCALHOST.into(),
        Ok(address) => address.to_string(),
        Err(_) => {
            let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
            let is_label = |label: &str| {
                label.starts_with(|it: char| it.is_ascii_alphanumeric()) && crate::files::is_plain(label, "-_")
            };
            ensure!(
                name.len() <= 253 && name.split('.').all(is_label),
                "a name has only letters, digits, `-` and dots"
            );
            name
        }
    };
    Ok((host, port))
}

impl Reach {
    /// The furthest that any of the rules lets `target` lead. None if none covers it.
    pub(super) fn allowed(rules: &[Rule], target: &Target) -> Option<Self> {
        rules.iter().filter_map(|rule| rule.reach(target)).max()
    }

    pub(super) fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => match address.octets() {
                [0 | 127 | 224.., ..] | [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, _] => {
                    Self::Local
                }
                [100, 64..=127, ..] | [198, 18 | 19, ..] => Self::Private,
                _ if address.is_private() || address.is_documentation() => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                // These carry an IPv4 address.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    Self::of(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
                }
                [0xfd00, 0xec2, ..] => Self::Local,
                [0xfc00..=0xfdff, ..] | [0x2001, 0 | 0xdb8, ..] => Self::Private,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Local,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_rule_covers_only_what_it_names() {
        let reach = |rule, target| Rule::parse(rule).unwrap().reach(&Target::parse(target, 443).unwrap());
        assert_eq!(reach("https://Example.COM/path", "example.com.:80"), Some(Reach::Private));
        assert_eq!(reach("*.example.com", "a.b.example.com"), Some(Reach::Public));
        assert_eq!(reach("127.0.0.1:5432", "[::1]:5432"), Some(Reach::Local));
        for (rule, target) in [
            ("example.com", "example.com:22"),
            ("example.com", "a.example.com"),
            ("*.example.com", "badexample.com"),
            ("localhost:1", "localhost:2"),
        ] {
            assert_eq!(reach(rule, target), None, "{rule} {target}");
        }
        for bad in ["", "*", "*.com", "localhost", "user@example.com", "a b", "a:0", "--file", "a;b"] {
            assert!(Rule::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn addresses_are_classed() {
        for (reach, addresses) in [
            (
                Reach::Local,
                "127.0.0.2 0.0.0.0 169.254.169.254 224.0.0.1 ::1 :: fe80::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 fd00:ec2::254",
            ),
            (Reach::Private, "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 198.18.0.1 fd12::1 2002:a00:1::"),
            (Reach::Public, "93.184.216.34 172.32.0.1 2606:2800::1"),
        ] {
            addresses
                .split(' ')
                .for_each(|address| assert_eq!(Reach::of(address.parse().unwrap()), reach, "{address}"));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_rule_that_a_refusal_offers_allows_its_target(text in r"(\[::[0-9a]\]|[a-cA.1@ -]{1,8}|127\.0\.0\.[12])(:[0-9]{1,3})?") {
            if let Ok(target) = Target::parse(&text, 443) {
                prop_assert!(Rule::parse(&target.rule().to_string()).unwrap().reach(&target).is_some());
            }
        }
    }
}
