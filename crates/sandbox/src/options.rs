//! The options of the sandbox factories, as users write them.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use ts_rs::TS;

use base::shape;
use base::units::Span;

/// The options of `docker()` and `podman()`.
#[derive(Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "sandbox.ts", optional_fields)]
pub struct DockerOptions {
    /// Any Linux image with `sh`. It is pulled if the engine lacks it.
    pub image: Option<String>,
    /// A Debian or Ubuntu image, which is given Node and git if it lacks them.
    pub from: Option<String>,
    /// A Dockerfile or its folder. It gets the build argument `REEVAL_BASE`.
    #[ts(optional, type = "string | URL")]
    pub dockerfile: Option<PathBuf>,
    /// Commands that run once, as root, and are kept in the image.
    #[ts(optional, as = "Option<Vec<InstallForms>>")]
    pub install: Option<Vec<InstallOption>>,
    /// The sandbox's name in plans and records.
    #[ts(optional, type = "string")]
    pub id: Option<Id>,
    /// The most attempts that use this sandbox at once.
    pub max_concurrent: Option<NonZeroUsize>,
    /// Bytes, or text like `'512m'`. The default is `'4g'`.
    #[ts(optional, type = "string | number")]
    pub memory: Option<Size>,
    /// Swap on top of `memory`, and by default as much again. `0` allows none.
    #[ts(optional, type = "string | number")]
    pub swap: Option<Size>,
    /// The default is 2, and the most is what the engine has.
    pub cpus: Option<f64>,
    /// The most processes and threads. The default is 1024.
    pub pids: Option<NonZeroU32>,
    /// Runs the agent, setup and checks as root.
    pub root: Option<bool>,
    /// Linux capabilities for the agent, such as `'SYS_PTRACE'`. It has none by default.
    pub capabilities: Option<Vec<String>>,
}

/// The options of `kubernetes()`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "sandbox.ts", optional_fields)]
pub struct KubernetesOptions {
    /// The repository that `reeval image build --push` filled, or one image in it.
    #[ts(optional = false, type = "string")]
    pub image: Option<String>,
    /// The default is the context's.
    pub namespace: Option<String>,
    /// A context of the kubeconfig. The default is its current one.
    pub context: Option<String>,
    /// Reserved for each pod, and its limit. The default is 2.
    pub cpus: Option<f64>,
    /// Reserved for each pod, and its limit: bytes, or text like `'512m'`. The default is `'4g'`.
    #[ts(optional, type = "string | number")]
    pub memory: Option<Size>,
    /// The labels that a pod's node must have.
    #[ts(optional, type = "Record<string, string>")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The name of a RuntimeClass, such as `'gvisor'`.
    pub runtime_class: Option<String>,
    /// The names of the namespace's secrets that hold the registry's login.
    pub image_pull_secrets: Option<Vec<String>>,
    /// The sandbox's name in plans and records.
    #[ts(optional, type = "string")]
    pub id: Option<Id>,
    /// The most pods at once, which is also the run's default concurrency. That is otherwise 32.
    pub max_concurrent: Option<NonZeroUsize>,
}

/// The options of `local()`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "sandbox.ts", optional_fields)]
pub struct LocalOptions {
    /// Paths of this machine that are in view, even where they would be hidden.
    pub read: Option<Vec<PathBuf>>,
    /// Paths of this machine that are in view, and writable.
    pub write: Option<Vec<PathBuf>>,
    /// The sandbox's name in plans and records.
    #[ts(optional, type = "string")]
    pub id: Option<Id>,
    /// The most attempts that use this sandbox at once.
    pub max_concurrent: Option<NonZeroUsize>,
}

/// The options of `fakeSandbox()`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "sandbox.ts", optional_fields)]
pub struct FakeSandboxOptions {
    /// The sandbox's name in plans and records.
    #[ts(optional, type = "string")]
    pub id: Option<Id>,
    /// The folder in which each attempt's temporary one is made.
    #[ts(optional, type = "string | URL")]
    pub dir: Option<PathBuf>,
    /// The most attempts that use this sandbox at once.
    pub max_concurrent: Option<NonZeroUsize>,
}

pub struct InstallOption {
    pub run: String,
    pub timeout: Option<Span>,
}

/// A command, which has 10 minutes unless it says otherwise.
#[derive(TS)]
#[ts(export_to = "sandbox.ts", rename = "InstallStep", untagged)]
enum InstallForms {
    Line(String),
    Full(#[ts(inline)] FullInstallForm),
}

#[derive(Deserialize, TS)]
#[serde(deny_unknown_fields)]
#[ts(optional_fields)]
struct FullInstallForm {
    run: String,
    timeout: Option<Span>,
}

impl<'de> Deserialize<'de> for InstallOption {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An untagged enum would say only that no form matched.
        let form = match Value::deserialize(deserializer)? {
            Value::String(line) => InstallForms::Line(line),
            other => InstallForms::Full(shape::read("", &other).map_err(D::Error::custom)?),
        };
        let (run, timeout) = match form {
            InstallForms::Line(run) => (run, None),
            InstallForms::Full(FullInstallForm { run, timeout }) => (run, timeout),
        };
        if run.trim().is_empty() {
            return Err(D::Error::custom("the command is empty. Remove it."));
        }
        Ok(Self { run, timeout })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Id(pub String);

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._:@+-=/[]".contains(c);
        if id.is_empty() || !id.chars().all(allowed) {
            return Err(format!("{id:?} is not an id. Use letters, digits and ._:@+-=/[]"));
        }
        Ok(Self(id))
    }
}

/// Bytes, written as a number or as Docker writes sizes.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size(pub u64);

impl Size {
    /// Memory and swap are added up in a signed 64-bit field.
    const LARGEST: f64 = (1u64 << 60) as f64;

    fn parse(text: &str) -> Option<f64> {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power = match unit {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return None,
        };
        Some(number.trim().parse::<f64>().ok()? * 1024f64.powi(power))
    }
}

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = value.as_str().map_or(value.as_f64(), Self::parse);
        bytes
            .filter(|bytes| (0.0..=Self::LARGEST).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("{value} is not a size. Use bytes or text like '512m' or '4g'."))
    }
}

/// Linux's capabilities, in the order of their numbers.
#[rustfmt::skip]
pub const CAPABILITIES: [&str; 41] = [
    "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID",
    "SETPCAP", "LINUX_IMMUTABLE", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW",
    "IPC_LOCK", "IPC_OWNER", "SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT", "SYS_PTRACE", "SYS_PACCT",
    "SYS_ADMIN", "SYS_BOOT", "SYS_NICE", "SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD",
    "LEASE", "AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP", "MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG",
    "WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ", "PERFMON", "BPF", "CHECKPOINT_RESTORE",
];

/// A capability's name in upper case, without `CAP_`.
pub fn capability(written: &str) -> Result<String, String> {
    let upper = written.trim().to_ascii_uppercase();
    let name = upper.strip_prefix("CAP_").unwrap_or(&upper);
    if CAPABILITIES.contains(&name) {
        return Ok(name.to_owned());
    }
    Err(format!("unknown capability {written:?}. {}", shape::suggest(name, CAPABILITIES)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn refuses_what_is_not_a_size() {
        for value in [json!(""), json!("g"), json!("-1g"), json!("4x"), json!(-1), json!(true)] {
            assert!(Size::try_from(value.clone()).is_err(), "{value}");
        }
    }

    proptest! {
        #[test]
        fn every_spelling_of_a_unit_scales(
            count in 0u64..5000,
            power in 1usize..4,
            suffix in "( ?)(|b|B|iB)",
            upper: bool,
        ) {
            let unit = [["k", "K"], ["m", "M"], ["g", "G"]][power - 1][usize::from(upper)];
            let (space, suffix) = suffix.split_at(usize::from(suffix.starts_with(' ')));
            let size = Size::try_from(json!(format!("{count}{space}{unit}{suffix}")));
            prop_assert_eq!(size, Ok(Size(count << (10 * power))));
        }
    }
}
