//! An agent's way to its model: its brokered key, and the tap on the model's host.

use std::sync::Arc;

use super::descriptor::Kind;
use super::{AgentOptions, Harness};
use crate::errors::InfraError;
use crate::gateway::{GatewayConfig, HostPattern};
use crate::host_env::HostEnv;
use crate::model::{Folders, Ledger, Playback, Source, Tap, Tape, Terms, Wire};
use crate::secrets::{Audience, Brokered, Endpoint, Place};

pub struct Access {
    pub key_name: String,
    pub placeholder: String,
    /// Whether a script or a recording answers for the model.
    pub offline: bool,
    pub ledger: Arc<Ledger>,
    /// Absent for an agent with no key.
    tap: Option<Arc<Tap>>,
}

impl Access {
    /// Takes the recording out of `options`.
    pub fn open(
        harness: &Harness,
        options: &mut AgentOptions,
        env: &HostEnv,
        gateway: &mut GatewayConfig,
    ) -> Result<Self, InfraError> {
        gateway.automatic.extend(harness.automatic_hosts());
        gateway.expected_blocks.extend(harness.expected_blocks());
        let source = match (options.replay.take(), &harness.script) {
            (Some(tape), _) => Source::Replay(tape),
            (None, Some(script)) => Source::Script(script.clone()),
            (None, None) => Source::Provider,
        };
        let offline = !matches!(source, Source::Provider);
        let names = harness.credential_names();
        let found = names.iter().find_map(|name| Some((name, env.get(name)?))).filter(|_| !offline);
        let key_name = found.map(|(name, _)| name).or(names.first()).cloned().unwrap_or_default();
        let ledger = Ledger::new(Terms {
            key_name: if key_name.is_empty() { "the key".into() } else { key_name.clone() },
            model: harness.model().into(),
            // A replay spends nothing.
            meter: options.meter.clone().filter(|_| !matches!(source, Source::Replay(_))),
            max_tokens: options.max_tokens,
        });
        let value = found.map(|(_, value)| value.trim());
        let Some(key) = brokered(harness, &key_name, value.unwrap_or_default()) else {
            return Ok(Self { key_name, placeholder: String::new(), offline, ledger, tap: None });
        };
        if value.is_none() && !offline {
            return Err(InfraError::permanent(format!("Missing credentials: {key_name}.")));
        }
        let adapter = harness.adapter();
        let placeholder = key.placeholder.clone();
        let through_openrouter = harness.router.kind == super::RouterKind::Openrouter;
        let tap = Arc::new(Tap {
            source,
            placeholder: placeholder.clone(),
            opaque_paths: adapter.opaque_paths,
            no_fallbacks: through_openrouter && harness.router.fallbacks != Some(true),
            ledger: ledger.clone(),
            playback: Playback::default(),
        });
        for host in &key.hosts {
            gateway.handlers.push((host.clone(), tap.clone()));
            gateway.handlers.extend(adapter.handler.map(|make| (host.clone(), make())));
        }
        if !offline {
            gateway.secrets.push(key);
        }
        Ok(Self { key_name, placeholder, offline, ledger, tap: Some(tap) })
    }

    /// Whether the gateway would see a model call.
    pub fn is_watched(&self) -> bool {
        self.tap.is_some()
    }

    pub fn begin_turn(&self, turn: u32, folders: &Folders) {
        self.tap.iter().for_each(|tap| tap.begin_turn(turn, folders));
    }

    pub fn tape(&self) -> Option<Tape> {
        self.tap.as_ref()?.tape()
    }
}

fn brokered(harness: &Harness, name: &str, value: &str) -> Option<Brokered> {
    if let Kind::Custom(custom) = &harness.kind {
        let hosts = custom.options.key.as_ref().map(|_| custom.key_hosts.clone())?;
        return Some(Brokered::secret(
            name,
            value,
            hosts,
            vec![Place::Header],
            Audience::Agent,
            None,
        ));
    }
    let provider = harness.provider()?;
    let wires = Wire::ALL
        .into_iter()
        .filter(|wire| harness.adapter().any_wire || provider.wire == Some(*wire));
    let mut endpoints: Vec<Endpoint> =
        wires.flat_map(|wire| wire.endpoints(provider.base)).collect();
    endpoints.extend(
        harness.adapter().endpoints.iter().map(|(method, path)| Endpoint::new(*method, *path)),
    );
    let host: HostPattern = provider.host.parse().ok()?;
    Some(Brokered::harness_key(name, value, host, endpoints))
}
