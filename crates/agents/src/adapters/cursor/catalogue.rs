//! Cursor's model catalogue, which says what parameters each model has.

use std::time::Duration;

use http::Request;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Limited};
use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::Harness;
use crate::access::Leased;
use crate::adapter::LookUp;
use crate::log::{list, text};
use crate::model::{CallOrigin, Failure};
use base::errors::{InfraCause, InfraError};
use base::host_env::HostEnv;
use base::shape;
use gateway::{Network, full};

const HOST: &str = "api.cursor.com";
const PATH: &str = "/v1/models";
const KEY: &str = "CURSOR_API_KEY";

pub const LOOK_UP: LookUp =
    LookUp { host: HOST, path: PATH, fetch: |env, leased| Box::pin(fetch(env, leased)) };

/// Asked for once a run, from the host, because the key is not brokered to that address.
async fn fetch(env: HostEnv, leased: Option<Leased>) -> Result<Value, InfraError> {
    static CATALOGUE: OnceCell<Value> = OnceCell::const_new();
    let asked = tokio::time::timeout(
        Duration::from_secs(20),
        CATALOGUE.get_or_try_init(|| download(env, leased)),
    );
    asked.await.map_err(|_| unavailable("no answer within 20s"))?.cloned()
}

fn unavailable(why: impl std::fmt::Display) -> InfraError {
    InfraError::transient(format!("cannot get Cursor's model catalogue: {why}"))
}

async fn download(env: HostEnv, leased: Option<Leased>) -> Result<Value, InfraError> {
    let url = format!("https://{HOST}{PATH}");
    let response = match leased {
        Some(Leased { relay, placeholder }) => {
            let request = Request::get(url).header(AUTHORIZATION, format!("Bearer {placeholder}"));
            relay.send(request.body(full("")).map_err(unavailable)?).await
        }
        None => {
            let key = env.get(KEY).unwrap_or_default().trim();
            Network::new(&env).get_with_bearer(&url.parse().map_err(unavailable)?, key).await
        }
    };
    let (head, body) = response.map_err(unavailable)?.into_parts();
    let body = Limited::new(body, 8 << 20).collect().await.map_err(unavailable)?.to_bytes();
    if head.status.is_success() {
        return serde_json::from_slice(&body).map_err(unavailable);
    }
    let failure = Failure::of_status(
        head.status.as_u16(),
        &head.headers,
        &String::from_utf8_lossy(&body),
        KEY,
        CallOrigin::Opening,
    );
    Err(failure.infra().unwrap_or_else(|| unavailable(failure.message)))
}

/// The model with its parameters, and its entry in the catalogue.
pub fn select(
    harness: &Harness,
    catalogue: Option<Result<Value, InfraError>>,
) -> Result<(Value, Value), InfraError> {
    let model = harness.model();
    let mut params = harness.options.params.clone().unwrap_or_default();
    let catalogue = match catalogue {
        Some(Ok(catalogue)) => catalogue,
        Some(Err(error))
            if error.cause == InfraCause::KeyRejected || harness.effort().is_some() =>
        {
            return Err(error);
        }
        // Only `effort` cannot do without it. Cursor's backend checks the rest.
        _ => {
            params.entry("fast".into()).or_insert("false".into());
            return Ok((selection(model, params), json!({ "id": model })));
        }
    };
    let refused = |why: String| InfraError::permanent(format!("cursor(): {why}"));
    let items = || list(&catalogue["items"]);
    let entry =
        items().find(|it| it["id"] == model || list(&it["aliases"]).any(|alias| alias == model));
    let entry = entry.ok_or_else(|| {
        refused(format!(
            "unknown model \"{model}\". {}",
            shape::suggest(model, items().map(|it| text(&it["id"])))
        ))
    })?;
    let known: IndexMap<&str, Vec<&str>> = list(&entry["parameters"])
        .map(|it| {
            (text(&it["id"]), list(&it["values"]).map(|value| text(&value["value"])).collect())
        })
        .collect();
    if let Some(effort) = harness.effort() {
        let name = ["reasoning_effort", "effort"].into_iter().find(|name| known.contains_key(name));
        params.insert(
            name.ok_or_else(|| refused(format!("{model} has no effort. Remove it.")))?.into(),
            effort.into(),
        );
    }
    for (name, value) in &params {
        let values = known.get(name.as_str()).ok_or_else(|| {
            refused(format!(
                "{model} has no parameter \"{name}\". {}",
                shape::suggest(name, known.keys().copied())
            ))
        })?;
        if !values.contains(&value.as_str()) {
            return Err(refused(format!(
                "{name}: unknown value \"{value}\". {}",
                shape::suggest(value, values.iter().copied())
            )));
        }
    }
    if known.contains_key("fast") {
        params.entry("fast".into()).or_insert("false".into());
    }
    let defaults = list(&entry["variants"])
        .filter(|it| it["isDefault"] == true)
        .flat_map(|it| list(&it["params"]));
    for default in defaults {
        params.entry(text(&default["id"]).into()).or_insert(text(&default["value"]).into());
    }
    Ok((selection(model, params), entry.clone()))
}

fn selection(model: &str, params: IndexMap<String, String>) -> Value {
    let params: Vec<Value> =
        params.into_iter().map(|(id, value)| json!({ "id": id, "value": value })).collect();
    json!({ "id": model, "params": params })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn params(mut options: Value) -> Result<String, String> {
        let values = |values: &[&str]| -> Value {
            values.iter().map(|value| json!({ "value": value })).collect()
        };
        let catalogue = json!({ "items": [{ "id": "plain" }, {
            "id": "big-1",
            "aliases": ["big"],
            "parameters": [
                { "id": "fast", "values": values(&["true", "false"]) },
                { "id": "reasoning_effort", "values": values(&["low", "high"]) },
            ],
            "variants": [{ "isDefault": true, "params": [{ "id": "fast", "value": "true" }, { "id": "reasoning_effort", "value": "low" }] }],
        }] });
        options["kind"] = "cursor".into();
        let (model, _) = select(&Harness::parse(&options).unwrap(), Some(Ok(catalogue)))
            .map_err(|error| error.message)?;
        Ok(list(&model["params"])
            .map(|it| format!("{}={} ", text(&it["id"]), text(&it["value"])))
            .collect())
    }

    #[test]
    fn parameters_follow_the_catalogue_but_fast_is_off() {
        assert_eq!(params(json!({ "model": "big" })).unwrap(), "fast=false reasoning_effort=low ");
        assert_eq!(
            params(json!({ "model": "big", "effort": "high" })).unwrap(),
            "reasoning_effort=high fast=false "
        );
        assert_eq!(params(json!({ "model": "plain" })).unwrap(), "");
        assert!(
            params(json!({ "model": "plain", "effort": "high" }))
                .unwrap_err()
                .contains("has no effort")
        );
        assert!(
            params(json!({ "model": "big", "params": { "fsat": "true" } }))
                .unwrap_err()
                .contains("mean \"fast\"")
        );
        assert!(params(json!({ "model": "plian" })).unwrap_err().contains("mean \"plain\""));
    }
}
