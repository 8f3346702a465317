//! The `egress` option of one level, which may leave a phase to the level below.

use serde_json::Value;

use super::site::Site;
use gateway::{Policies, Policy};

#[derive(Debug, Clone, Default)]
pub struct Egress {
    setup: Option<Policy>,
    agent: Option<Policy>,
}

impl Egress {
    pub fn read(value: &Value, site: &Site) -> Option<Self> {
        let omitted = match (value.get("setup"), value.get("agent")) {
            (Some(_), None) => Some("agent"),
            (None, Some(_)) => Some("setup"),
            _ => None,
        };
        let mut both = value.clone();
        if let Some(phase) = omitted {
            both[phase] = "proxy".into();
        }
        let Policies { setup, agent } = site.accept("egress", Policies::parse(&both))?;
        Some(Self {
            setup: (omitted != Some("setup")).then_some(setup),
            agent: (omitted != Some("agent")).then_some(agent),
        })
    }

    pub fn is_set(&self) -> bool {
        self.setup.is_some() || self.agent.is_some()
    }

    pub fn over(&self, lower: &Self) -> Self {
        Self {
            setup: self.setup.as_ref().or(lower.setup.as_ref()).cloned(),
            agent: self.agent.as_ref().or(lower.agent.as_ref()).cloned(),
        }
    }

    pub fn policies(self) -> Policies {
        let [setup, agent] = [self.setup, self.agent].map(|policy| policy.unwrap_or(Policy::Proxy));
        // 'allow-all' keeps the sandbox's own network, so it holds in both phases or in neither.
        match (setup, agent) {
            (Policy::AllowAll, Policy::AllowAll) => Policy::AllowAll.into(),
            (Policy::AllowAll, agent) => Policies { setup: Policy::Proxy, agent },
            (setup, Policy::AllowAll) => Policies { setup, agent: Policy::Proxy },
            (setup, agent) => Policies { setup, agent },
        }
    }
}
