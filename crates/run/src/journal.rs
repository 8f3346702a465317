//! The one way from a run to the terminal and the record. Everything is redacted here.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::{output, redaction};
use crate::terminal::{Event, Reporter};
use base::egress::RequestLog;
use base::inputs::ImageInfo;
use base::secrets::Redactor;
use record::{Answer, Attempt, AttemptFile, Recorder, Slot};

const TICK: Duration = Duration::from_millis(100);

/// How much of a payload `-vv` shows.
const PAYLOAD_CHARS: usize = 2000;

pub enum Entry {
    Started(Slot),
    /// Something that an attempt has done.
    Step(Slot, String),
    /// What an attempt is waiting for.
    Doing(Slot, String),
    /// A `-v` line, with its phase.
    Detail(Option<Slot>, &'static str, String),
    /// A `-vv` line, with its phase.
    Payload(Slot, &'static str, String),
    Request(Slot, Box<RequestLog>),
    Warning(Option<Slot>, String),
    Notice(String),
    Output(Option<Slot>, String),
    Image(Box<ImageInfo>),
    /// A try, with the wait before the next if there is to be one.
    Tried(Slot, Box<Attempt>, Vec<(AttemptFile, Bytes)>, Option<Duration>),
    Answers(usize, Vec<Answer>),
    RunError(String),
}

#[derive(Clone)]
pub struct Journal(mpsc::Sender<Option<Entry>>);

impl Journal {
    pub fn send(&self, entry: Entry) {
        // Only a straggler from a run that has been saved finds nobody listening.
        let _ = self.0.send(Some(entry));
    }
}

/// Writes on a thread of its own, so that a slow disk or terminal delays no attempt.
pub struct Scribe {
    journal: Journal,
    thread: tokio::task::JoinHandle<Outlets>,
}

pub struct Outlets {
    pub recorder: Recorder,
    pub reporter: Reporter,
    pub redactor: Arc<Redactor>,
    /// Cancelled if a result cannot be saved, since running more would only lose more.
    pub stop_run: CancellationToken,
}

impl Scribe {
    pub fn start(mut outlets: Outlets) -> Self {
        let (sender, entries) = mpsc::channel();
        let thread = tokio::task::spawn_blocking(move || {
            let mut ticked = Instant::now();
            loop {
                match entries.recv_timeout(TICK) {
                    Ok(Some(entry)) => outlets.write(entry),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Ok(None) | Err(mpsc::RecvTimeoutError::Disconnected) => return outlets,
                }
                if ticked.elapsed() >= TICK {
                    outlets.reporter.tick();
                    ticked = Instant::now();
                }
            }
        });
        let journal = Journal(sender);
        output::send_to(Some(journal.clone()));
        Self { journal, thread }
    }

    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    /// Returns once everything sent so far is written.
    pub async fn finish(self) -> Result<Outlets, tokio::task::JoinError> {
        output::send_to(None);
        let _ = self.journal.0.send(None);
        self.thread.await
    }
}

impl Outlets {
    fn write(&mut self, entry: Entry) {
        let redactor = self.redactor.clone();
        let clean = |text: &str| redactor.text(text).into_owned();
        match entry {
            Entry::Started(slot) => self.reporter.event(&Event::AttemptStarted(slot)),
            Entry::Step(slot, text) => self.reporter.event(&Event::Step(slot, &clean(&text))),
            Entry::Doing(slot, text) => self.reporter.event(&Event::Doing(slot, &clean(&text))),
            Entry::Detail(slot, phase, text) => self.detail(slot, phase, &clean(&text)),
            Entry::Payload(slot, phase, text) => {
                let text: String = clean(&text).chars().take(PAYLOAD_CHARS).collect();
                self.recorder.trace(slot, phase, &text);
                self.reporter.event(&Event::Verbose {
                    slot: Some(slot),
                    phase,
                    text: &text,
                    level: 2,
                });
            }
            Entry::Request(slot, request) => self.request(slot, &request),
            Entry::Warning(slot, text) => self.reporter.event(&Event::Warning(slot, &clean(&text))),
            Entry::Notice(text) => self.reporter.event(&Event::Notice(&clean(&text))),
            Entry::Output(slot, text) => {
                self.reporter.event(&Event::Output { slot, text: &clean(&text) });
            }
            Entry::Image(image) => {
                let install = image.install.iter().map(|step| clean(step)).collect();
                self.recorder.image(ImageInfo { install, ..*image });
            }
            Entry::Tried(slot, attempt, files, wait) => self.tried(slot, &attempt, files, wait),
            Entry::Answers(eval, answers) => {
                self.recorder.answers(eval, redaction::record(&redactor, &answers));
            }
            Entry::RunError(text) => self.recorder.run_error(clean(&text)),
        }
    }

    fn detail(&mut self, slot: Option<Slot>, phase: &str, text: &str) {
        if let Some(slot) = slot {
            self.recorder.debug_line(slot, phase, text);
        }
        self.reporter.event(&Event::Verbose { slot, phase, text, level: 1 });
    }

    fn request(&mut self, slot: Slot, request: &RequestLog) {
        if let Some(warning) = &request.warning {
            self.write(Entry::Warning(Some(slot), warning.clone()));
        }
        let clean =
            RequestLog { expected: request.expected, ..redaction::record(&self.redactor, request) };
        self.recorder.debug_request(slot, &clean);
        if !request.expected {
            self.detail(Some(slot), "gateway", &clean.to_string());
        }
    }

    fn tried(
        &mut self,
        slot: Slot,
        attempt: &Attempt,
        files: Vec<(AttemptFile, Bytes)>,
        next_try_in: Option<Duration>,
    ) {
        let attempt = redaction::record(&self.redactor, attempt);
        let files = files.into_iter().map(|(kind, content)| {
            let content = redaction::file(&self.redactor, &kind, content);
            (kind, content)
        });
        match self.recorder.attempt(slot, attempt, files.collect(), next_try_in) {
            Ok(_) if next_try_in.is_some() => {}
            Ok(saved) => self.reporter.event(&Event::AttemptFinished(slot, saved)),
            Err(_) if self.stop_run.is_cancelled() => {}
            Err(error) => {
                self.recorder
                    .run_error(format!("can't save a result, so the run was stopped: {error}"));
                self.stop_run.cancel();
            }
        }
    }
}
