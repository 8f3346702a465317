//! How far a run has got: the live line and the heartbeat.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::tags::Tags;
use base::units;
use plan::Plan;
use record::report::StatusLabel;
use record::report::{Line, Tone};
use record::{Attempt, Slot};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const NAMED_IN_HEARTBEAT: usize = 4;

pub struct Progress {
    began: Instant,
    pub total: usize,
    ended: [(StatusLabel, usize); 5],
    /// Oldest first.
    running: IndexMap<Slot, Running>,
    /// For each `bestOf` cell that is still open: its runs, and its passes and failures so far.
    best_of: IndexMap<(usize, usize), (u32, [u32; 2])>,
    /// What the run itself is doing before its first attempt.
    pub preparing: String,
}

struct Running {
    began: Instant,
    doing: String,
    since: Instant,
}

impl Progress {
    pub fn new(plan: &Plan) -> Self {
        let best_of = plan.evals.iter().enumerate().flat_map(|(eval, planned)| {
            let cells = planned.cells.iter().enumerate().filter(|(_, cell)| cell.best_of);
            cells.map(move |(index, cell)| ((eval, index), (cell.runs, [0; 2])))
        });
        let verdicts = [
            StatusLabel::Pass,
            StatusLabel::Fail,
            StatusLabel::EvalError,
            StatusLabel::InfraError,
            StatusLabel::Cancelled,
        ];
        Self {
            began: Instant::now(),
            total: plan.attempts(),
            ended: verdicts.map(|verdict| (verdict, 0)),
            running: IndexMap::new(),
            best_of: best_of.collect(),
            preparing: "preparing".into(),
        }
    }

    pub fn start(&mut self, slot: Slot) {
        let now = Instant::now();
        self.preparing.clear();
        self.running.entry(slot).or_insert(Running {
            began: now,
            doing: "starting".into(),
            since: now,
        });
    }

    pub fn doing(&mut self, slot: Slot, text: &str) {
        if let Some(running) = self.running.get_mut(&slot) {
            (running.doing, running.since) =
                (text.lines().next().unwrap_or_default().into(), Instant::now());
        }
    }

    pub fn is_running(&self, slot: Slot) -> bool {
        self.running.contains_key(&slot)
    }

    /// `+m:ss` since the attempt began.
    pub fn clock(&self, slot: Slot) -> String {
        let seconds =
            self.running.get(&slot).map_or(0, |running| running.began.elapsed().as_secs());
        format!("+{}:{:02}", seconds / 60, seconds % 60)
    }

    pub fn end(&mut self, slot: Slot, attempt: &Attempt) {
        self.running.shift_remove(&slot);
        match self.ended.iter_mut().find(|(it, _)| *it == StatusLabel::of_attempt(attempt)) {
            Some((_, count)) => *count += 1,
            None => self.total = self.total.saturating_sub(1),
        }
        let key = (slot.eval, slot.cell);
        if let (Some((runs, scores)), Some(passed)) = (self.best_of.get_mut(&key), attempt.score())
        {
            scores[usize::from(passed)] += 1;
            if scores[usize::from(passed)] > *runs / 2 {
                self.total = self.total.saturating_sub(runs.saturating_sub(slot.n) as usize);
                self.best_of.swap_remove(&key);
            }
        }
    }

    fn done(&self) -> usize {
        self.ended.iter().map(|(_, count)| count).sum()
    }

    /// `⠹ 3/10 · 2 pass · 1 fail · 45s · [csv#1 fake] turn 1 12s`.
    pub fn live_line(&self, tags: &Tags) -> Line {
        let elapsed = self.began.elapsed();
        let spinner = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        let count = format!("{}/{}", self.done(), self.total.max(self.done()));
        let ended = (self.ended.iter().filter(|(_, count)| *count > 0)).map(|(verdict, count)| {
            Line::new(verdict.tone(), format!("{count} {}", verdict.word()))
        });
        Line::new(Tone::Accent, format!("{spinner} "))
            .then(Tone::Bold, count)
            .and(" · ", Line::list(" · ", ended))
            .and(" · ", Line::new(Tone::Dim, whole_seconds(elapsed)))
            .and(" · ", self.current(tags, usize::MAX))
    }

    /// `… 1 running, 1 queued after 45s: [csv#1 fake] turn 1 45s`.
    pub fn heartbeat(&self, tags: &Tags) -> Line {
        let (running, after) = (self.running.len(), whole_seconds(self.began.elapsed()));
        let queued = self.total.saturating_sub(self.done() + running);
        let unnamed = running.saturating_sub(NAMED_IN_HEARTBEAT);
        Line::new(Tone::Dim, format!("… {running} running, {queued} queued after {after}"))
            .and(": ", self.current(tags, NAMED_IN_HEARTBEAT))
            .and(
                ", ",
                Line::new(
                    Tone::Dim,
                    if unnamed > 0 { format!("+{unnamed} more") } else { String::new() },
                ),
            )
    }

    fn current(&self, tags: &Tags, most: usize) -> Line {
        let running = self.running.iter().take(most).map(|(slot, running)| {
            let doing = console::truncate_str(&running.doing, 40, "…");
            let since = whole_seconds(running.since.elapsed());
            Line::new(Tone::Accent, tags.tag(*slot)).then(Tone::Dim, format!(" {doing} {since}"))
        });
        Line::new(Tone::Dim, &self.preparing).join(Line::list(", ", running))
    }
}

fn whole_seconds(elapsed: Duration) -> String {
    match elapsed.as_secs() {
        0 => "0s".into(),
        seconds => units::duration(Duration::from_secs(seconds)),
    }
}
