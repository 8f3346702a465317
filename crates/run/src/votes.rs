//! A best-of cell runs only as many attempts as could still settle its majority.

use std::collections::VecDeque;

#[derive(Default)]
pub struct Votes {
    /// The numbers of the attempts that have not been queued.
    pub spare: VecDeque<u32>,
    under_way: u32,
    passes: u32,
    fails: u32,
}

impl Votes {
    /// `None` is an attempt that was not scored.
    pub fn count(&mut self, score: Option<bool>) {
        self.under_way = self.under_way.saturating_sub(1);
        self.passes += u32::from(score == Some(true));
        self.fails += u32::from(score == Some(false));
    }

    /// The numbers of the attempts to queue now, in a best of `runs`.
    pub fn next_to_queue(&mut self, runs: u32) -> Vec<u32> {
        let missing = (runs / 2 + 1).saturating_sub(self.passes.max(self.fails) + self.under_way);
        let called = missing.min(self.spare.len() as u32);
        self.under_way += called;
        self.spare.drain(..called as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_or_unscored_vote_calls_up_another() {
        let mut votes = Votes { spare: (1..=5).collect(), ..Votes::default() };
        assert_eq!(votes.next_to_queue(5), [1, 2, 3]);
        let called = [Some(true), Some(false), None, Some(true), Some(true)].map(|score| {
            votes.count(score);
            votes.next_to_queue(5)
        });
        assert_eq!(called, [vec![], vec![4], vec![5], vec![], vec![]]);
    }
}
