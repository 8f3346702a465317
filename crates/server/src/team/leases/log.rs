//! Who leased what, and who was refused.

use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use serde::Serialize;

use crate::team::{ApiError, Member, Team};
use gateway::lease::Application;

/// An agent that retries would otherwise fill the log with one refusal.
const REPEAT_MS: i64 = 60_000;
/// Of each text that a runner chose.
const LONGEST_TEXT: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Leased,
    Renewed,
    Refused,
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leased => "leased",
            Self::Renewed => "renewed",
            Self::Refused => "refused",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Line {
    pub at: Timestamp,
    pub event: Event,
    pub member: String,
    /// The id of the API key.
    pub key: String,
    /// Absent, with the run and the credential, if the token was unknown.
    pub project: Option<String>,
    pub run: Option<String>,
    pub harness: String,
    pub credential: Option<String>,
    pub reason: Option<String>,
}

impl Line {
    pub(super) fn new(team: &Team, member: &Member, harness: &str) -> Self {
        Self {
            at: team.clock.now(),
            event: Event::Refused,
            member: member.name.clone(),
            key: member.key.clone(),
            project: None,
            run: None,
            harness: clipped(harness),
            credential: None,
            reason: None,
        }
    }

    pub(super) fn about(self, asked: &Application) -> Self {
        let [project, run, credential] =
            [&asked.project, &asked.run, &asked.credential].map(|text| Some(clipped(text)));
        Self { project, run, credential, ..self }
    }

    pub(super) fn add_to(&self, db: &Connection) -> rusqlite::Result<()> {
        let Self { at, event, member, key, project, run, harness, credential, reason } = self;
        let (at, event) = (at.as_millisecond(), event.name());
        let sql = "INSERT INTO lease_log VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let values = params![at, event, member, key, project, run, harness, credential, reason];
        db.execute(sql, values).map(drop)
    }

    fn of(row: &Row) -> rusqlite::Result<Self> {
        let name: String = row.get("event")?;
        let event = [Event::Leased, Event::Renewed].into_iter().find(|it| it.name() == name);
        Ok(Self {
            at: Timestamp::from_millisecond(row.get("at")?).unwrap_or_default(),
            event: event.unwrap_or(Event::Refused),
            member: row.get("member")?,
            key: row.get("key")?,
            project: row.get("project")?,
            run: row.get("run")?,
            harness: row.get("harness")?,
            credential: row.get("credential")?,
            reason: row.get("reason")?,
        })
    }
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].into()
}

pub(super) fn refusal(team: &Team, line: Line, why: &str) -> Result<(), ApiError> {
    let line = Line { reason: Some(clipped(why)), ..line };
    let Line { at, key, project, run, harness, reason, .. } = &line;
    let sql = "SELECT 1 FROM lease_log WHERE at > ? AND key = ? AND project IS ? AND run IS ? \
        AND harness = ? AND reason = ?";
    let since = at.as_millisecond() - REPEAT_MS;
    team.db.write(|db| {
        if !db.prepare(sql)?.exists(params![since, key, project, run, harness, reason])? {
            line.add_to(db)?;
        }
        Ok(())
    })
}

/// The newest `limit` lines, oldest first.
pub fn read(db: &Connection, member: Option<&str>, limit: u32) -> rusqlite::Result<Vec<Line>> {
    let sql = "SELECT * FROM (SELECT * FROM lease_log WHERE ?1 IS NULL OR member = ?1 \
        ORDER BY id DESC LIMIT ?2) ORDER BY id";
    db.prepare(sql)?.query_map(params![member, limit], Line::of)?.collect()
}
