//! Reads an environment's MCP servers, and the secrets in their variables and headers.

use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::planned::{Mcp, Piece, Secret, Transport};
use super::site::Site;
use super::values::wrong;
use super::variables::{SecretData, check_name, literal};
use base::host::HostPattern;
use base::secrets::Audience;

const BUILDERS: &str = "mcp.stdio(), mcp.http() or mcp.sse()";

#[derive(Default, Deserialize)]
struct McpData {
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Map<String, Value>>,
    url: Option<String>,
    headers: Option<Map<String, Value>>,
}

pub fn read(name: &str, value: &Value, site: &Site) -> Option<Mcp> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_plain) {
        site.reject("a server's name may hold only letters, digits, '-', '_' and '.'.");
    }
    let transport = value["transport"].as_str().filter(|_| value["kind"] == "mcp");
    let own_keys: &[&str] = match transport {
        Some("stdio") => &["command", "args", "env"],
        Some("http" | "sse") => &["url", "headers"],
        _ => return site.refuse(wrong(value, BUILDERS)),
    };
    let map = value.as_object()?;
    site.only_keys(map, &[own_keys, &["kind", "transport"]]);
    let data: McpData = site.whole(|| Some(site.fields(map)))?;
    if transport == Some("stdio") {
        return stdio(data, site);
    }

    let url = data.url.unwrap_or_default();
    let Some(parsed) = web_url(&url) else {
        return site.at("url").refuse("expected an http(s) URL, with credentials in `headers`.");
    };
    let implied = host_of(&parsed).filter(|_| parsed.scheme() == "https");
    let header = |(name, value): (String, Value)| {
        let site = site.at("headers").at(&name);
        if http::HeaderName::try_from(&name).is_err() {
            site.reject("this is not a header's name. Use letters, digits and '-'.");
        }
        let pieces = pieces(&name, &value, implied.as_ref(), &site)?;
        Some((name, pieces))
    };
    Some(Mcp {
        values: data.headers.into_iter().flatten().filter_map(header).collect(),
        transport: match transport {
            Some("sse") => Transport::Sse { url },
            _ => Transport::Http { url },
        },
    })
}

fn stdio(data: McpData, site: &Site) -> Option<Mcp> {
    let variable = |(name, value): (String, Value)| {
        let site = site.at("env").at(&name);
        check_name(&name, &site);
        let pieces = pieces(&name, &value, None, &site)?;
        Some((name, pieces))
    };
    let values = data.env.into_iter().flatten().filter_map(variable).collect();
    let Some(command) = data.command.filter(|command| !command.trim().is_empty()) else {
        return site.at("command").refuse("it is empty. Name the program that starts the server.");
    };
    Some(Mcp {
        transport: Transport::Stdio { command, args: data.args.unwrap_or_default() },
        values,
    })
}

/// An http(s) URL with no credentials in it.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    })
}

fn host_of(url: &Url) -> Option<HostPattern> {
    let host = url.host_str()?;
    match url.port() {
        Some(port) => format!("{host}:{port}").parse().ok(),
        None => host.parse().ok(),
    }
}

/// The host of a remote server. A server on `localhost` is the sandbox's own, started by setup,
/// unless the policy names its port.
pub fn remote_host(server: &Mcp) -> Option<HostPattern> {
    let (Transport::Http { url } | Transport::Sse { url }) = &server.transport else { return None };
    host_of(&web_url(url)?).filter(|host| !host.is_localhost())
}

fn pieces(
    key: &str,
    value: &Value,
    implied: Option<&HostPattern>,
    site: &Site,
) -> Option<Vec<Piece>> {
    if let Value::String(text) = value {
        return Some(vec![Piece::Text(literal(text, site)?)]);
    }
    if value["kind"] != "secret" {
        return site.refuse(wrong(value, "a string or secret()"));
    }
    let data: SecretData = site.options(value)?;
    let secret = |from: &str| {
        let secret = data.secret(from, implied, site);
        if secret.audience == Audience::Checks {
            site.at("to")
                .reject("an MCP server is the agent's, so 'checks' would hide the secret.");
        }
        secret
    };
    let Some(template) = &data.template else {
        return Some(vec![Piece::Secret(secret(data.from.as_deref().unwrap_or(key)))]);
    };
    let Some(parts) = split_template(template) else {
        return site.refuse(
            "the template needs a ${NAME}, and each ${ needs its }. Write it in single quotes: \
             'Bearer ${NAME}'.",
        );
    };
    let piece = |part| match part {
        Part::Text(text) => Piece::Text(text.to_owned()),
        Part::Name(name) => Piece::Secret(Secret { optional: false, ..secret(name) }),
    };
    Some(parts.into_iter().map(piece).collect())
}

#[derive(Debug, PartialEq)]
enum Part<'a> {
    Text(&'a str),
    Name(&'a str),
}

fn split_template(template: &str) -> Option<Vec<Part<'_>>> {
    let mut stretches = template.split("${");
    let mut parts = vec![Part::Text(stretches.next()?)];
    for stretch in stretches {
        let (name, text) = stretch.split_once('}')?;
        parts.extend([Part::Name(name), Part::Text(text)]);
    }
    (parts.len() > 1).then_some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_template_needs_a_whole_variable() {
        assert_eq!(["Bearer x", "Bearer ${X", "${A} ${"].map(split_template), [None, None, None]);
    }

    proptest! {
        #[test]
        fn a_template_is_split_without_loss(
            template in "([a $}é]{0,3}\\$\\{[A-Z]{1,3}\\}){1,3}[a }]?",
        ) {
            let written = |part| match part {
                Part::Text(text) => text.to_owned(),
                Part::Name(name) => format!("${{{name}}}"),
            };
            let parts = split_template(&template).unwrap().into_iter();
            prop_assert_eq!(&parts.map(written).collect::<String>(), &template);
        }
    }
}
