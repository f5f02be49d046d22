//! The address that `--listen` takes, and the names by which clients may call a loopback one.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use hyper::http::uri::Authority;

/// Names are not looked up, so what gets exposed never depends on a resolver. Nor does `:PORT` mean every address.
pub fn parse(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse()).map_err(|_| {
        "give a port, such as 9797, to serve this machine alone, or spell out an IP address and a port, such as \
         10.0.0.5:9797, 0.0.0.0:9797 or [::1]:9797"
            .into()
    })
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Whether a `Host` header can only mean this machine. A web page can point any other name at 127.0.0.1, and so read
/// from its visitor's loopback. The port is free, since a tunnel changes it.
pub fn is_local_name(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_start_matches('[').trim_end_matches(']');
        !host.contains(&b'@') && (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_is_spelt_out_leaves_loopback() {
        let parsed = |text| parse(text).ok().map(|address| address.to_string());
        for (text, address) in [("9797", "127.0.0.1:9797"), ("0", "127.0.0.1:0"), ("localhost:80", "127.0.0.1:80")] {
            assert_eq!(parsed(text).as_deref(), Some(address));
        }
        for text in ["0.0.0.0:9797", "[::]:9797", "[::1]:1", "192.0.2.1:80"] {
            assert_eq!(parsed(text).as_deref(), Some(text));
        }
        for text in ["", ":9797", "*:9797", "0:9797", "65536", "-1", "node1:9797", "0.0.0.0", "http://127.0.0.1:1"] {
            assert_eq!(parsed(text), None, "{text}");
        }
    }

    #[test]
    fn only_loopback_names_are_local() {
        for host in ["localhost", "LocalHost:1", "127.0.0.1:9797", "127.8.0.1", "[::1]:80", "[::ffff:127.0.0.1]"] {
            assert!(is_local_name(host.as_bytes()), "{host}");
        }
        for host in ["", "a.example", "localhost.a.example", "127.0.0.1.a.example", "a.example@localhost", "0.0.0.0"] {
            assert!(!is_local_name(host.as_bytes()), "{host}");
        }
    }
}
