//! Reads `env` and the secrets in it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::planned::{Secret, Var};
use super::site::Site;
use super::team_keys::KEY_VARIABLE;
use super::values::wrong;
use base::host::HostPattern;
use base::secrets::{Audience, Place, looks_like_key};

/// What `secret()`, `secret.fromEnv()` and `secret.template()` return.
#[derive(Default, Deserialize)]
pub struct SecretData {
    #[serde(rename = "kind")]
    _kind: Option<String>,
    pub from: Option<String>,
    pub template: Option<String>,
    hosts: Option<Vec<String>>,
    r#in: Option<Vec<Place>>,
    to: Option<Audience>,
    optional: Option<bool>,
    prefix: Option<String>,
}

impl SecretData {
    /// `implied` is the host that the secret is brokered to when it lists none.
    pub fn secret(&self, from: &str, implied: Option<&HostPattern>, site: &Site) -> Secret {
        check_name(from, site);
        if from == KEY_VARIABLE && self.hosts.is_none() && implied.is_none() {
            site.reject(format_args!(
                "{KEY_VARIABLE} can lease the team's keys, so it never enters a sandbox. Remove it."
            ));
        }
        let hosts = match &self.hosts {
            None => implied.into_iter().cloned().collect(),
            Some(hosts) if hosts.is_empty() => {
                site.at("hosts").reject("the list is empty. Name the hosts that get the value.");
                vec![]
            }
            Some(hosts) => {
                let parse = |(index, host): (usize, &String)| {
                    host.parse().map_err(|why| site.at("hosts").index(index).reject(why)).ok()
                };
                hosts.iter().enumerate().filter_map(parse).collect()
            }
        };
        if self.hosts.is_none() && implied.is_none() {
            for (key, is_set) in [("in", self.r#in.is_some()), ("prefix", self.prefix.is_some())] {
                if is_set {
                    site.at(key).reject("only a brokered secret has it. Add `hosts`.");
                }
            }
        }
        if self.r#in.as_ref().is_some_and(Vec::is_empty) {
            site.at("in").reject("the list is empty. Use 'header', 'query' or 'body'.");
        }
        // A placeholder must read the same in a header, a query and a JSON body.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if self.prefix.as_ref().is_some_and(|prefix| !prefix.bytes().all(is_plain)) {
            site.at("prefix").reject("it may hold only letters, digits, '-', '_' and '.'.");
        }
        Secret {
            from: from.to_owned(),
            hosts,
            places: self.r#in.clone().unwrap_or_else(|| vec![Place::Header]),
            audience: self.to.unwrap_or_default(),
            prefix: self.prefix.clone(),
            optional: self.optional.unwrap_or(false),
        }
    }
}

pub fn read_env(value: &Value, site: &Site) -> Vec<(String, Var)> {
    let read = |(name, value): (&String, &Value)| {
        let site = site.at(name);
        check_name(name, &site);
        Some((name.clone(), site.whole(|| read_var(name, value, &site))?))
    };
    site.object(value, "an object of variables").into_iter().flatten().filter_map(read).collect()
}

fn read_var(name: &str, value: &Value, site: &Site) -> Option<Var> {
    match value {
        Value::Null => Some(Var::Unset),
        Value::String(text) => literal(text, site).map(Var::Literal),
        _ if value["kind"] == "secret" => {
            let data: SecretData = site.options(value)?;
            if data.template.is_some() {
                return site.refuse("secret.template() is for MCP headers. Use secret.fromEnv().");
            }
            let from = data.from.as_deref().unwrap_or(name);
            Some(Var::Secret(Arc::new(data.secret(from, None, site))))
        }
        Value::Number(_) | Value::Bool(_) => {
            site.refuse(format_args!("{}. Write '{value}'.", wrong(value, "a string")))
        }
        _ => site.refuse(wrong(value, "a string, null or secret()")),
    }
}

/// A value that the user wrote out. The refusals do not repeat it.
pub fn literal(text: &str, site: &Site) -> Option<String> {
    if looks_like_key(text) {
        return site.refuse(
            "this looks like a real key, written out. Move it to .env and use \
             secret({ hosts: […] }), which keeps it out of the sandbox.",
        );
    }
    if text.contains('\0') {
        return site.refuse("it holds a NUL character, which no variable can. Remove it.");
    }
    Some(text.to_owned())
}

pub fn check_name(name: &str, site: &Site) {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if looks_like_key(name) {
        site.reject("got what looks like a key. Give the name of its variable, not its value.");
    } else if !is_name {
        site.reject(format_args!(
            "{name:?} is not a variable's name. Use letters, digits and _, with no digit first."
        ));
    }
}
