//! Where the server may send requests that a caller asked for.

use std::{net::IpAddr, str::FromStr, sync::LazyLock};

use ipnet::IpNet;

/// An entry of the list that an administrator allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Network(IpNet),
    Host(String),
    /// Every host whose name ends so, the dot included.
    Domain(String),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(network) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        let domain = text.strip_prefix("*.");
        match url::Host::parse(domain.unwrap_or(text)) {
            Ok(url::Host::Domain(name)) if !name.contains('*') => {
                Ok(if domain.is_some() { Self::Domain(format!(".{name}")) } else { Self::Host(name) })
            }
            _ => Err(format!("`{text}` is not a network, an address or a host name; leave out any scheme and port")),
        }
    }
}

/// Whether `host`, which resolved to `address`, may be called.
///
/// Whoever runs a name's DNS can point it anywhere, so a name alone never opens a private address.
pub fn is_allowed(allowed: &[Destination], host: &str, address: IpAddr) -> bool {
    let address = address.to_canonical();
    allowed.iter().any(|destination| match destination {
        Destination::Network(network) => network.contains(&address),
        Destination::Host(name) => host == name && is_public(address),
        Destination::Domain(ending) => host.ends_with(ending) && is_public(address),
    })
}

fn is_public(address: IpAddr) -> bool {
    // IANA's special-purpose blocks. In IPv6, all outside 2000::/3, and the tunnels that embed an IPv4 address.
    const SPECIAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2002::/16";
    static NETWORKS: LazyLock<Vec<IpNet>> =
        LazyLock::new(|| SPECIAL.split(' ').map(|network| network.parse().expect("a network")).collect());
    !NETWORKS.iter().any(|network| network.contains(&address))
}
