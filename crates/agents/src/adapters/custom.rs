//! `acp()`: any agent that speaks the Agent Client Protocol.

use indexmap::IndexMap;
use serde_json::Value;

use crate::adapter::Adapter;
use crate::descriptor::{Kind, Read};
use crate::launch::{AcpDialect, Launch, LaunchContext, Protocol};
use crate::options::{AcpOptions, HarnessOptions, Words};
use crate::refusals::EXACT_VERSION;
use base::errors::{InfraError, Problem, problem};
use base::host::HostPattern;
use base::shape;

pub static ADAPTER: Adapter = Adapter {
    kind: "acp",
    factory: "acp",
    example: "gemini-3.8-flash",
    sse: true,
    remote_web_tools: &["search"],
    web_tools_optional: false,
    launch: Some(launch),
    ..Adapter::BASE
};

fn launch(context: &LaunchContext) -> Result<Launch, InfraError> {
    let Kind::Custom(custom) = &context.harness.kind else {
        unreachable!("only acp() has this adapter")
    };
    let model =
        (!custom.argv.iter().any(|word| word.contains("{model}"))).then(|| context.model.clone());
    let dialect = AcpDialect { mcp: context.mcp.clone(), model, ..AcpDialect::default() };
    let mut words = custom.argv.iter().map(|word| word.replace("{model}", &context.model));
    let mut launch = Launch::new(Protocol::Acp(dialect.into()), words.next().unwrap_or_default());
    launch.args(words).set(custom.options.key.iter().map(|key| (key.env.as_str(), context.key)));
    if !custom.packages.is_empty() {
        // The agent's own Node comes last, so that its commands keep the image's.
        let [programs, node] =
            ["app/node_modules/.bin", "node/bin"].map(|folder| context.installed(folder));
        let path = context.env.get("PATH").map_or("", String::as_str);
        launch.set([("PATH", format!("{programs}:{path}:{node}").as_str())]);
    }
    Ok(launch)
}

#[derive(Debug, Clone)]
pub struct Custom {
    pub options: AcpOptions,
    pub argv: Vec<String>,
    /// npm package names, with their versions.
    pub packages: IndexMap<String, String>,
    pub key_hosts: Vec<HostPattern>,
    hosts: Vec<HostPattern>,
}

impl Custom {
    pub fn read(fields: &Value) -> Read {
        let custom = Self::new(shape::read("", fields).map_err(|error| vec![error])?);
        let custom = custom.map_err(|error| vec![error])?;
        let options = HarnessOptions {
            id: Some(custom.options.id.clone()),
            model: custom.options.model.clone(),
            max_concurrent: custom.options.max_concurrent,
            start_timeout: custom.options.start_timeout,
            script: custom.options.script.clone(),
            ..HarnessOptions::default()
        };
        Ok((options, Kind::Custom(Box::new(custom))))
    }

    fn new(options: AcpOptions) -> Result<Self, Problem> {
        let argv = split("command", &options.command)?;
        let install = options.install.iter().map(|words| split("install", words)).next();
        let packages = install
            .transpose()?
            .iter()
            .flatten()
            .map(|spec| package(spec))
            .collect::<Result<_, _>>()?;
        let hosts = patterns("hosts", options.hosts.as_deref().unwrap_or_default())?;
        let key_hosts = match &options.key {
            Some(key) if key.hosts.is_empty() => {
                return Err(
                    "key.hosts: the list is empty. Name the host of the model's API.".into()
                );
            }
            Some(key) if key.env.is_empty() || key.env.contains(|c: char| !is_name_char(c)) => {
                return Err("key.env: expected a variable's name, such as 'ACME_API_KEY'.".into());
            }
            Some(key) => patterns("key.hosts", &key.hosts)?,
            None => Vec::new(),
        };
        Ok(Self { options, argv, packages, key_hosts, hosts })
    }

    pub fn automatic_hosts(&self) -> Vec<HostPattern> {
        [self.key_hosts.as_slice(), &self.hosts].concat()
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn split(field: &str, words: &Words) -> Result<Vec<String>, Problem> {
    let words = match words {
        Words::Line(line) => {
            shell_words::split(line).map_err(|error| problem!("{field}: {error}."))?
        }
        Words::List(list) => list.clone(),
    };
    if words.is_empty() {
        Err(problem!("{field}: it is empty. Give it a value."))
    } else {
        Ok(words)
    }
}

fn package(spec: &str) -> Result<(String, String), Problem> {
    match spec.rsplit_once('@') {
        Some((name, version)) if !name.is_empty() && EXACT_VERSION.is_match(version) => {
            Ok((name.into(), version.into()))
        }
        _ => Err(problem!(
            "install: \"{spec}\" is not an npm package with an exact version, such as \
             '@acme/agent@1.2.3'. To install the agent another way, use docker({{ install }})."
        )),
    }
}

fn patterns(field: &str, hosts: &[String]) -> Result<Vec<HostPattern>, Problem> {
    hosts.iter().map(|host| host.parse().map_err(|error| problem!("{field}: {error}"))).collect()
}
