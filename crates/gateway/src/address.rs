//! Which addresses lead to the user's own machine or network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// This machine, or its link, where cloud metadata services answer.
    Local,
    Private,
    Public,
}

/// The documentation ranges and 198.18/15 count as public: VPNs and caches give them out for
/// public names.
pub fn scope(address: IpAddr) -> Scope {
    match address {
        IpAddr::V4(address) => scope_v4(address),
        IpAddr::V6(address) => scope_v6(address),
    }
}

fn scope_v4(address: Ipv4Addr) -> Scope {
    match address.octets() {
        [0 | 127, ..] | [169, 254, ..] => Scope::Local,
        [10, ..] | [100, 64..=127, ..] | [172, 16..=31, ..] | [192, 168, ..] => Scope::Private,
        [192, 0, 0, _] | [224..=255, ..] => Scope::Private,
        // Azure's platform endpoint, the one metadata service on a public address.
        [168, 63, 129, 16] => Scope::Private,
        _ => Scope::Public,
    }
}

fn scope_v6(address: Ipv6Addr) -> Scope {
    let embedded = |high: u16, low: u16| scope_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // IPv4 in IPv6 clothing: compatible (with `::` and `::1`), mapped, translated, NAT64, 6to4.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => embedded(high, low),
        [0xfe80..=0xfebf, ..] => Scope::Local,
        // Teredo.
        [0x2001, 0, ..] => Scope::Private,
        [0x2000..=0x3fff, ..] => Scope::Public,
        _ => Scope::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_range_has_its_scope() {
        for (expected, addresses) in [
            (Scope::Local, "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 169.254.169.254 :: ::1 fe80::1"),
            (Scope::Private, "10.0.0.1 100.64.0.0 100.127.255.255 172.16.0.1 172.31.255.255"),
            (Scope::Private, "192.168.1.1 192.0.0.192 224.0.0.1 255.255.255.255 168.63.129.16"),
            (Scope::Private, "fc00::1 fd00:ec2::254 fec0::1 ff02::1 64:ff9b:1::1 2001::1"),
            (Scope::Public, "192.0.2.1 198.51.100.1 203.0.113.1 198.18.0.1 2001:db8::1"),
            (Scope::Public, "100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(scope(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    proptest! {
        #[test]
        fn an_ipv6_mapping_changes_nothing(
            head in prop::sample::select(vec![0u16, 0x0a00, 0x6440, 0x7f00, 0xa9fe, 0xc0a8, 0xc612]),
            tail: u16,
        ) {
            let address = Ipv4Addr::from(u32::from(head) << 16 | u32::from(tail));
            let nested = ["::", "::ffff:", "::ffff:0:", "64:ff9b::"].map(|p| format!("{p}{address}"));
            for mapped in nested.into_iter().chain([format!("2002:{head:x}:{tail:x}::1")]) {
                prop_assert_eq!(scope(mapped.parse().unwrap()), scope(address.into()));
            }
        }
    }
}
