//! Which origins and addresses a manifest lets a plugin reach.

use std::net::{IpAddr, Ipv4Addr};

use oarlock_core::network::address::{AddressRange, HostPlace, wildcard_reaches};
use oarlock_core::network::origin::OriginPattern;
use oarlock_core::plugin::manifest::Manifest;
use proptest::prelude::*;
use serde_json::json;

use crate::fixtures::seeded;

fn addresses(all: &str) -> impl Iterator<Item = IpAddr> {
    all.split_whitespace().map(|address| address.parse().unwrap())
}

#[test]
fn a_wildcard_reaches_public_addresses_and_the_ranges_that_it_names() {
    let private = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.169.254 100.100.100.200 168.63.129.16 \
                   224.0.0.1 255.255.255.255 ::1 :: fe80::1 fd00:ec2::254 fec0::1 ff02::1 ::10.0.0.1 2002:a00:1::1 2001::1";
    for address in addresses(private) {
        assert!(!wildcard_reaches(address, &[]), "{address}");
    }
    for address in addresses("192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::192.0.2.1") {
        assert!(wildcard_reaches(address, &[]), "{address}");
    }
    let named = [AddressRange::try_from("10.1.0.0/16".to_owned()).unwrap()];
    let reached: Vec<_> =
        addresses("10.1.2.3 ::ffff:10.1.2.3 10.2.0.1 169.254.169.254").map(|it| wildcard_reaches(it, &named)).collect();
    assert_eq!(reached, [true, true, false, false]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_spelling_of_an_address_reaches_what_the_plain_one_does_not(first in prop::sample::select(&[0_u8, 10, 100, 127, 169, 172, 192, 203]), rest: [u8; 3]) {
        let plain = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
        let is_reached = wildcard_reaches(plain.into(), &[]);
        prop_assert!(!(is_reached && (plain.is_private() || plain.is_loopback() || plain.is_link_local())));
        for address in addresses(&format!("::ffff:{plain} 64:ff9b::{plain}")) {
            prop_assert_eq!(wildcard_reaches(address, &[]), is_reached);
        }
    }
}

#[test]
fn a_pod_cant_claim_a_metadata_service_the_hosts_loopback_or_the_host() {
    let in_cluster = HostPlace { listeners: vec!["0.0.0.0:9780".parse().unwrap()], has_local_cluster: false };
    assert!(addresses("10.1.2.3 fd00:10::5 100.64.0.9").all(|address| in_cluster.can_be_peer(address)));
    assert!(
        !addresses("169.254.169.254 fd00:ec2::254 127.0.0.1 ::1 0.0.0.0 ::ffff:127.0.0.1")
            .any(|it| in_cluster.can_be_peer(it))
    );
    let is_own = |address: &str, is_local| in_cluster.is_own(address.parse().unwrap(), is_local);
    assert!(is_own("10.1.2.3:80", true) && is_own("127.0.0.9:9780", true) && is_own("[::ffff:127.0.0.1]:9780", false));
    assert!(!is_own("10.1.2.4:9780", false) && !is_own("127.0.0.9:80", true));
}

#[test]
fn a_pattern_matches_whole_labels_and_its_own_scheme_and_port() {
    let cases = [
        (
            "https://*.example.com",
            "https://a.example.com https://A.b.example.com:443",
            "https://example.com https://aexample.com https://a.example.com.evil.test http://a.example.com https://a.example.com:8443",
        ),
        ("http://*:*/", "http://a http://192.0.2.1:81 http://[2001:db8::1]:1", "https://a"),
        ("https://Example.com:*", "https://example.com:1", "https://a.example.com"),
        ("http://*.1", "http://a.1", "http://192.0.2.1"),
        ("http://[::1]:81", "http://[::1]:81", "http://[::1]"),
    ];
    for (pattern, matching, others) in cases {
        let pattern = OriginPattern::try_from(pattern.to_owned()).unwrap();
        let matches = |origin: &str| pattern.matches(&origin.parse().unwrap());
        assert!(matching.split(' ').all(matches) && !others.split(' ').any(matches), "{pattern}");
        assert_eq!(OriginPattern::try_from(pattern.to_string()), Ok(pattern));
    }
    for text in [
        "*",
        "https://*example.com",
        "https://a.*.com",
        "https://*.*",
        "*://a",
        "https://*/a",
        "https://a:1:*",
        "https://u@*",
    ] {
        assert!(OriginPattern::try_from(text.to_owned()).is_err(), "{text}");
    }
}

#[test]
fn a_mistake_in_an_entry_is_refused_with_its_field() {
    let cases = [
        (json!({}), "exactly one of"),
        (json!({"pods": "a=b"}), "ports: name at least one"),
        (json!({"pods": "a=b", "ports": [0]}), "ports[0]"),
        (json!({"pods": "a=b", "ports": [1], "namespaces": []}), "the list is empty"),
        (json!({"services": "", "ports": [1], "proxy": "http://p"}), "reached directly"),
        (json!({"origin": "https://a", "ports": [1]}), "takes no ports"),
        (json!({"origin": "https://a", "addresses": ["10.0.0.0/8"]}), "only an origin with a wildcard"),
        (json!({"origin": "https://*", "addresses": ["10.0.0.1"]}), "is not a range"),
    ];
    for (entry, part) in cases {
        let error = Manifest::from_parts("a", &json!({"module": {"path": "a"}, "network": [entry]})).unwrap_err();
        assert!(error.starts_with("spec.network[0]") && error.contains(part), "{error}");
    }
}
