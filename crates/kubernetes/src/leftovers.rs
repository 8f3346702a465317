//! Removes the pods of dead runs. They have ended by themselves, but their objects stay.

use jiff::{SignedDuration, Timestamp};

use super::api::{Api, PODS};
use super::manifest::RUNNER_LABEL;
use super::status::PodView;

/// A pod that never got a node has no deadline. If its runner is alive after all, it tries again.
const NEVER_STARTED: SignedDuration = SignedDuration::from_hours(6);

pub async fn remove_all(api: &Api) {
    let idle = [("labelSelector", RUNNER_LABEL), ("fieldSelector", "status.phase!=Running")];
    let pods = match api.list::<PodView>(PODS, &idle).await {
        Ok(list) => list.items,
        Err(failure) => return tracing::debug!("cannot list pods: {}", failure.why()),
    };
    let now = Timestamp::now();
    for pod in pods.iter().filter(|pod| is_leftover(pod, now)) {
        tracing::debug!("deleting pod {}, which a dead run left", pod.metadata.name);
        api.delete_pod(&pod.metadata.name).await;
    }
}

/// A live runner has been told why its pod ended, and was about to delete it too.
fn is_leftover(pod: &PodView, now: Timestamp) -> bool {
    let age = pod.metadata.creation_timestamp.map(|created| now.duration_since(created));
    let is_dead = pod.has_ended() || age.is_some_and(|age| age > NEVER_STARTED);
    is_dead && pod.metadata.deletion_timestamp.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_may_still_start_is_left_alone() {
        let leftover = |phase: &str, created: &str| {
            let pod = serde_json::json!({
                "metadata": { "creationTimestamp": format!("2027-01-01T{created}:00Z") },
                "status": { "phase": phase },
            });
            is_leftover(
                &serde_json::from_value(pod).unwrap(),
                "2027-01-01T12:00:00Z".parse().unwrap(),
            )
        };
        assert!(leftover("Succeeded", "11:59") && leftover("Failed", "11:59"));
        assert!(!leftover("Pending", "07:00") && leftover("Pending", "05:00"));
    }
}
