//! Where to listen, whom to admit, and where to register.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use hyper::Uri;
use ipnet::IpNet;

/// The settings of an [`Nmos`](crate::Nmos) node.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NmosOptions {
    /// `HOST:PORT`. Beyond loopback it needs `allow` or `no_auth`.
    pub listen: String,
    /// Where controllers and registries may be. Loopback is always admitted.
    pub allow: Vec<Subnet>,
    /// Admits every address, if `allow` is empty.
    pub no_auth: bool,
    /// The sites whose pages may use the APIs from a browser.
    pub origins: Vec<Origin>,
    /// Registries in order of preference. With none, they are found by DNS-SD.
    pub registries: Vec<Registry>,
}

impl NmosOptions {
    /// Listens on `HOST:PORT`. Port 0 takes any free port.
    pub fn new(listen: impl Into<String>) -> Self {
        Self {
            listen: listen.into(),
            ..Self::default()
        }
    }

    pub(crate) fn lists(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.allow
            .iter()
            .any(|network| network.0.contains(&address))
    }

    pub(crate) fn admits(&self, address: IpAddr) -> bool {
        let admits_all = self.no_auth && self.allow.is_empty();
        admits_all || address.to_canonical().is_loopback() || self.lists(address)
    }
}

/// An address, or a network such as `10.1.0.0/16`.
#[derive(Clone, Copy, Debug)]
pub struct Subnet(IpNet);

impl FromStr for Subnet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = (text.parse()).or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        (network.map(Self)).or(Err("expected an address, or a network such as 10.1.0.0/16"))
    }
}

/// A web site, such as `https://controller.example`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    is_secure: bool,
    pub(crate) host: String,
    port: u16,
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let origin = text.parse::<Uri>().ok().and_then(|uri| {
            let (is_secure, usual_port) = match uri.scheme_str()? {
                "http" => (false, 80),
                "https" => (true, 443),
                _ => return None,
            };
            let host = uri.host().filter(|host| !host.contains('*'))?;
            let port = match uri.authority()?.as_str() == host {
                true => usual_port,
                false => uri.port_u16()?,
            };
            Some(Self {
                is_secure,
                host: host.to_ascii_lowercase(),
                port,
            })
        });
        origin.ok_or("expected one site, such as https://controller.example")
    }
}

/// A registry's `HOST:PORT`, or its `http://` URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Registry(pub(crate) String);

impl FromStr for Registry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = match text.contains("://") {
            true => text.parse(),
            false => format!("http://{text}").parse(),
        };
        match url {
            Ok(Origin {
                is_secure: false,
                host,
                port,
            }) => Ok(Self(format!("{host}:{port}"))),
            _ => Err("expected HOST:PORT or an http:// URL"),
        }
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_networks_holds_even_with_no_auth() {
        let mut options = NmosOptions::new("");
        let admitted = |options: &NmosOptions| {
            ["::1", "10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1"]
                .map(|address| options.admits(address.parse().unwrap()))
        };
        assert_eq!(admitted(&options), [true, false, false, false]);
        options.no_auth = true;
        assert_eq!(admitted(&options), [true; 4]);
        options.allow = vec!["10.1.0.9/16".parse().unwrap()];
        assert_eq!(admitted(&options), [true, true, true, false]);
    }

    #[test]
    fn urls_are_taken_as_people_paste_them() {
        let origin = |text: &str| text.parse::<Origin>();
        assert_eq!(origin("https://Desk:443/admin/"), origin("https://desk"));
        assert_ne!(origin("http://desk:443"), origin("https://desk"));
        for text in ["*", "null", "desk", "http://*.desk", "http://desk:99999"] {
            assert!(origin(text).is_err(), "{text}");
        }
        for text in ["[::1]:80", "http://[::1]/x-nmos/registration/v1.3/"] {
            assert_eq!(text.parse(), Ok(Registry("[::1]:80".into())));
        }
        assert!("https://desk".parse::<Registry>().is_err());
    }
}
