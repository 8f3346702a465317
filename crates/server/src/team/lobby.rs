//! The connections that have not yet shown a key. They are few, so they cannot use up the files.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub const SEATS: usize = 512;

#[derive(Clone, Default)]
pub struct Lobby(Arc<Mutex<Seated>>);

#[derive(Default)]
struct Seated {
    /// Oldest first.
    by_peer: HashMap<IpAddr, VecDeque<Arc<CancellationToken>>>,
    count: usize,
}

#[derive(Clone)]
pub struct Seat {
    lobby: Lobby,
    peer: IpAddr,
    lost: Arc<CancellationToken>,
}

impl Lobby {
    /// A newcomer always gets a seat: if need be, the oldest of the address that has the most.
    pub fn enter(&self, peer: IpAddr) -> Seat {
        let mut seated = self.0.lock();
        if seated.count >= SEATS {
            let greediest = seated.by_peer.values_mut().max_by_key(|seats| seats.len());
            if let Some(oldest) = greediest.and_then(VecDeque::pop_front) {
                oldest.cancel();
                seated.count -= 1;
            }
        }
        let lost = Arc::<CancellationToken>::default();
        seated.by_peer.entry(peer).or_default().push_back(lost.clone());
        seated.count += 1;
        Seat { lobby: self.clone(), peer, lost }
    }
}

impl Seat {
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// When the connection has shown a key, and when it closes.
    pub fn leave(&self) {
        let Seated { by_peer, count } = &mut *self.lobby.0.lock();
        let Some(seats) = by_peer.get_mut(&self.peer) else { return };
        if let Some(at) = seats.iter().position(|seat| Arc::ptr_eq(seat, &self.lost)) {
            seats.remove(at);
            *count -= 1;
        }
        if seats.is_empty() {
            by_peer.remove(&self.peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_address_pushes_out_only_its_own() {
        let lobby = Lobby::default();
        let [quiet, loud] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        let (waiting, admitted) = (lobby.enter(quiet), lobby.enter(loud));
        admitted.leave();
        let crowd: Vec<Seat> = (0..2 * SEATS).map(|_| lobby.enter(loud)).collect();
        assert!(!waiting.lost.is_cancelled() && !admitted.lost.is_cancelled());
        assert_eq!(crowd.iter().position(|seat| !seat.lost.is_cancelled()), Some(SEATS + 1));

        crowd.iter().chain([&waiting, &admitted]).for_each(Seat::leave);
        let seated = lobby.0.lock();
        assert_eq!((seated.count, seated.by_peer.len()), (0, 0));
    }
}
