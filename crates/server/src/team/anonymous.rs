//! The connections that have not yet shown a key. They are few, so they cannot use up the files.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub const MOST_ANONYMOUS: usize = 512;

#[derive(Clone, Default)]
pub struct AnonymousConnections(Arc<Mutex<ByPeer>>);

#[derive(Default)]
struct ByPeer {
    /// Oldest first.
    by_peer: HashMap<IpAddr, VecDeque<Arc<CancellationToken>>>,
    count: usize,
}

#[derive(Clone)]
pub struct AnonymousConnection {
    all: AnonymousConnections,
    peer: IpAddr,
    evicted: Arc<CancellationToken>,
}

impl AnonymousConnections {
    /// A new one is always taken. If need be, the address that has the most loses its oldest.
    pub fn add(&self, peer: IpAddr) -> AnonymousConnection {
        let mut state = self.0.lock();
        if state.count >= MOST_ANONYMOUS {
            let greediest = state.by_peer.values_mut().max_by_key(|open| open.len());
            if let Some(oldest) = greediest.and_then(VecDeque::pop_front) {
                oldest.cancel();
                state.count -= 1;
            }
        }
        let evicted = Arc::<CancellationToken>::default();
        state.by_peer.entry(peer).or_default().push_back(evicted.clone());
        state.count += 1;
        AnonymousConnection { all: self.clone(), peer, evicted }
    }
}

impl AnonymousConnection {
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }

    /// When the connection has shown a key, and when it closes.
    pub fn release(&self) {
        let ByPeer { by_peer, count } = &mut *self.all.0.lock();
        let Some(open) = by_peer.get_mut(&self.peer) else { return };
        if let Some(at) = open.iter().position(|it| Arc::ptr_eq(it, &self.evicted)) {
            open.remove(at);
            *count -= 1;
        }
        if open.is_empty() {
            by_peer.remove(&self.peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_address_pushes_out_only_its_own() {
        let all = AnonymousConnections::default();
        let [quiet, loud] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        let (waiting, admitted) = (all.add(quiet), all.add(loud));
        admitted.release();
        let crowd: Vec<AnonymousConnection> =
            (0..2 * MOST_ANONYMOUS).map(|_| all.add(loud)).collect();
        assert!(!waiting.evicted.is_cancelled() && !admitted.evicted.is_cancelled());
        assert_eq!(
            crowd.iter().position(|it| !it.evicted.is_cancelled()),
            Some(MOST_ANONYMOUS + 1)
        );

        crowd.iter().chain([&waiting, &admitted]).for_each(AnonymousConnection::release);
        let state = all.0.lock();
        assert_eq!((state.count, state.by_peer.len()), (0, 0));
    }
}
