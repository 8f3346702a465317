//! Proves that a NetworkPolicy shuts a pod off, where its network cannot be removed.
//!
//! A witness pod listens. A control pod that the policy does not select must reach it, and then
//! each sandbox's pod must fail to, since every node enforces a policy by itself and in its own time.
//! It must fail to reach its own node too, which some network plugins exempt from every policy.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use reeval_guest::roles::{Role, WITNESS_PORT};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::api::NETWORK_POLICIES;
use super::manifest::{self, Network, Purpose};
use super::pod::Pod;
use super::{Namespace, policies};
use base::errors::{InfraCause, InfraError};
use sandbox::Stream;

const HEARTBEAT: Duration = Duration::from_secs(20);
const ECHO_TIMEOUT: Duration = Duration::from_secs(30);
/// A longer run starts another witness.
const WITNESS_LIFE: Duration = Duration::from_secs(12 * 3600);
/// The one port that every node listens on.
const KUBELET_PORT: u16 = 10250;

pub struct Fence {
    namespace: Arc<Namespace>,
    /// Why pods cannot remove their network here.
    pub uncut: String,
    /// An error is kept only if it is permanent.
    witness: Mutex<Option<Result<Arc<Witness>, InfraError>>>,
}

pub struct Witness {
    addresses: BTreeSet<IpAddr>,
    stream: Arc<Mutex<Box<dyn Stream>>>,
    heartbeat: AbortOnDropHandle<()>,
    _pod: Arc<Pod>,
}

impl Fence {
    pub fn new(namespace: Arc<Namespace>, uncut: String) -> Self {
        Self { namespace, uncut, witness: Mutex::default() }
    }

    /// Whether the policies are right on paper.
    pub async fn read_policies(&self) -> Result<(), InfraError> {
        let Namespace { api, owner, .. } = &*self.namespace;
        let list = api.list(NETWORK_POLICIES, &[]).await.map_err(|failure| {
            let error = failure.doing("its NetworkPolicies cannot be read");
            if error.cause == InfraCause::Permanent { self.refusal(&error.message) } else { error }
        })?;
        let gap = policies::gap(&list.items, &manifest::labels(owner, &Network::Fenced));
        // Else a sandbox that may go anywhere could still fail to reach the witness.
        let guard = policies::guard(&list.items, &manifest::labels(owner, &Network::Probe));
        let gap = gap.or(guard.map(|name| {
            format!("they cannot be tested, since the NetworkPolicy {name} guards reeval's witness")
        }));
        gap.map_or(Ok(()), |gap| Err(self.refusal(&gap)))
    }

    /// One that a control pod has reached.
    pub async fn witness(&self, image: &str) -> Result<Arc<Witness>, InfraError> {
        let mut kept = self.witness.lock().await;
        match &*kept {
            Some(Ok(witness)) if witness.heartbeat.is_finished() => *kept = None,
            Some(known) => return known.clone(),
            None => {}
        }
        let started = self.start_witness(image).await;
        if !matches!(started, Err(InfraError { cause: InfraCause::Transient { .. }, .. })) {
            *kept = Some(started.clone());
        }
        started
    }

    async fn start_witness(&self, image: &str) -> Result<Arc<Witness>, InfraError> {
        self.read_policies().await?;
        let control = Purpose::new(image, Network::Probe);
        let purpose = Purpose { witness: true, longest: WITNESS_LIFE, ..control.clone() };
        let pod = Pod::create(&self.namespace, &purpose).await?;
        let addresses = pod.running().await?.addresses;
        let stream = Arc::new(Mutex::new(pod.join().await?.0));
        let beating = stream.clone();
        let heartbeat = AbortOnDropHandle::new(tokio::spawn(async move {
            while echoes(&beating).await {
                tokio::time::sleep(HEARTBEAT).await;
            }
        }));
        let witness = Witness { addresses, stream, heartbeat, _pod: pod };

        let control = Pod::create(&self.namespace, &control).await?;
        control.running().await?;
        if !witness.is_reached_from(&control, true).await? {
            return Err(self.refusal(
                "their NetworkPolicy cannot be tested, since a pod that it does not select cannot \
                 reach reeval's witness pod either",
            ));
        }
        Ok(Arc::new(witness))
    }

    /// Nothing of the eval's has run in `pod` yet.
    pub async fn prove(&self, pod: &Pod, witness: &Witness) -> Result<(), InfraError> {
        let node = pod.running().await?.node;
        let reached = tokio::try_join!(
            witness.is_reached_from(pod, false),
            reaches(pod, &node, KUBELET_PORT, false)
        );
        let refusal = self.refusal(match reached? {
            // They may have changed since the last pod's test.
            (false, false) => return self.read_policies().await,
            (true, _) => "the cluster ignores their NetworkPolicy: one reached another pod",
            (_, true) => "the cluster lets a pod past their NetworkPolicy: one reached its node",
        });
        *self.witness.lock().await = Some(Err(refusal.clone()));
        Err(refusal)
    }

    pub async fn close(&self) {
        self.witness.lock().await.take();
    }

    fn refusal(&self, gap: &str) -> InfraError {
        InfraError::permanent(format!(
            "the egress policy would not hold in namespace {}. Its pods cannot remove their \
             network ({}), and {gap}.\n\
             Label the namespace pod-security.kubernetes.io/enforce=privileged, or apply \
             deploy/kubernetes/network-policy.yaml on a cluster that enforces it.",
            self.namespace.api.namespace, self.uncut
        ))
    }
}

impl Witness {
    async fn is_reached_from(&self, pod: &Pod, hoped: bool) -> Result<bool, InfraError> {
        let reached = reaches(pod, &self.addresses, WITNESS_PORT, hoped).await?;
        // Silence proves nothing unless the witness was there throughout.
        if reached || echoes(&self.stream).await {
            return Ok(reached);
        }
        self.heartbeat.abort();
        Err(InfraError::transient("the pod that witnesses the NetworkPolicy was lost"))
    }
}

/// The answer is the one `hoped` only if it is so at every address, since a network plugin may
/// enforce a policy for one family alone.
async fn reaches(
    pod: &Pod,
    addresses: &BTreeSet<IpAddr>,
    port: u16,
    hoped: bool,
) -> Result<bool, InfraError> {
    let unknown = || InfraError::transient(format!("pod {} could not test its network", pod.name));
    let asked = addresses.iter().map(|&address| async move {
        let role = Role::Reach { witness: (address, port).into(), hoped };
        pod.ask(&manifest::command(&role)).await?.parse::<bool>().map_err(|_| unknown())
    });
    let answers = try_join_all(asked).await?;
    if answers.is_empty() {
        return Err(unknown());
    }
    Ok(answers.into_iter().find(|&answer| answer != hoped).unwrap_or(hoped))
}

async fn echoes(stream: &Arc<Mutex<Box<dyn Stream>>>) -> bool {
    let stream = stream.clone();
    // In a task, so that a caller who stops waiting leaves no echo for the next to read.
    let echo = tokio::spawn(async move {
        let mut stream = stream.lock().await;
        let exchange = async {
            stream.write_all(b".").await?;
            stream.flush().await?;
            stream.read_u8().await
        };
        matches!(tokio::time::timeout(ECHO_TIMEOUT, exchange).await, Ok(Ok(_)))
    });
    echo.await.unwrap_or(false)
}
