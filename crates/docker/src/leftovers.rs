//! Finds and removes the containers and sockets of dead runs.
//!
//! A started container ends with its stream. One whose run was killed between creating it and
//! starting it stays, and so does one whose guest was stopped. A socket has a name only while
//! its container is starting.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::ListContainersOptions;

use super::container;
use super::engine::{Engine, message};

const NAME_PREFIX: &str = "reeval-";
const RUN: &str = "ai.reeval.run";
const MACHINE: &str = "ai.reeval.machine";
const PID: &str = "ai.reeval.pid";
/// No live run takes this long to start a container that it has created.
const UNSTARTED_SECONDS: i64 = 3600;

/// Names the set of processes among which our process id means something.
static THIS_MACHINE: LazyLock<String> = LazyLock::new(process::machine);

pub fn name() -> String {
    format!("{NAME_PREFIX}{:.12}", uuid::Uuid::new_v4().simple().to_string())
}

pub fn labels(run_id: &str) -> [(String, String); 3] {
    [(RUN, run_id.into()), (MACHINE, THIS_MACHINE.clone()), (PID, std::process::id().to_string())]
        .map(|(name, value)| (name.to_owned(), value))
}

/// Says whose socket it is, as labels do for a container.
#[cfg(target_os = "linux")]
pub fn socket_prefix() -> String {
    format!("{NAME_PREFIX}{}-{}-", *THIS_MACHINE, std::process::id())
}

fn remove_sockets() {
    let from_here = format!("{NAME_PREFIX}{}-", *THIS_MACHINE);
    let owner = |name: &str| name.strip_prefix(&from_here)?.split_once('-')?.0.parse().ok();
    for entry in std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().to_str().and_then(owner).is_some_and(process::is_dead) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

pub async fn remove_all(engine: Arc<Engine>) {
    engine.background.spawn_blocking(remove_sockets);
    let filters = HashMap::from([("label".to_owned(), vec![RUN.to_owned()])]);
    let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
    let containers = engine.api.list_containers(Some(options)).await.unwrap_or_else(|error| {
        tracing::debug!("cannot list containers: {}", message(&error));
        Vec::new()
    });
    let now = jiff::Timestamp::now().as_second();
    let dead = containers.iter().filter(|container| is_leftover(container, now, process::is_dead));
    for id in dead.filter_map(|container| container.id.as_deref()) {
        tracing::debug!("removing container {id:.12}, which a dead run left");
        container::remove(&engine, id).await;
    }
}

fn is_leftover(container: &ContainerSummary, now: i64, is_dead: fn(i32) -> bool) -> bool {
    // A container that a user starts from one of our images inherits its labels, but not the name.
    let named_by_us = container.names.iter().flatten().any(|name| {
        let id = name.trim_start_matches('/').strip_prefix(NAME_PREFIX).unwrap_or_default();
        id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
    });
    let label = |name| container.labels.as_ref().and_then(|labels| labels.get(name));
    let owner_is_dead = label(MACHINE) == Some(&*THIS_MACHINE)
        && label(PID).and_then(|pid| pid.parse().ok()).is_some_and(is_dead);
    let never_ran = container.state != Some(ContainerSummaryStateEnum::RUNNING)
        && container.state != Some(ContainerSummaryStateEnum::PAUSED)
        && container.created.is_some_and(|created| now - created > UNSTARTED_SECONDS);
    named_by_us && (owner_is_dead || never_ran)
}

#[cfg(unix)]
mod process {
    use rustix::process::{Pid, test_kill_process};

    pub fn machine() -> String {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let pids = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let identity = format!("{:?}", (rustix::system::uname().nodename(), boot, pids));
        base::digest::sha256(identity)[..16].into()
    }

    pub fn is_dead(pid: i32) -> bool {
        let pid = Pid::from_raw(pid.max(0));
        pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
    }
}

/// Here only a container's age gives it away.
#[cfg(not(unix))]
mod process {
    pub fn machine() -> String {
        std::env::consts::OS.into()
    }

    pub fn is_dead(_pid: i32) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ContainerSummaryStateEnum::{CREATED, RUNNING};

    #[test]
    fn only_our_containers_with_no_live_owner_are_leftovers() {
        let (ours, here) = (name(), THIS_MACHINE.as_str());
        for (name, machine, owner_is_dead, state, age, expected) in [
            (ours.as_str(), here, true, CREATED, 1, true),
            (&ours, here, true, RUNNING, 1, true),
            (&ours, here, false, CREATED, 1, false),
            (&ours, "elsewhere", true, CREATED, 1, false),
            (&ours, "elsewhere", true, CREATED, 4000, true),
            (&ours, "elsewhere", true, RUNNING, 4000, false),
            ("reeval-debugging", here, true, CREATED, 4000, false),
        ] {
            let mut labels = HashMap::from(labels("run"));
            labels.insert(MACHINE.into(), machine.into());
            let container = ContainerSummary {
                names: Some(vec![format!("/{name}")]),
                labels: Some(labels),
                state: Some(state),
                created: Some(10_000 - age),
                ..Default::default()
            };
            let is_dead: fn(i32) -> bool = if owner_is_dead { |_| true } else { |_| false };
            assert_eq!(is_leftover(&container, 10_000, is_dead), expected, "{container:?}");
        }
    }
}
