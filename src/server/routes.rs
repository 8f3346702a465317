//! The paths that the page asks for, answered from a library.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, Query, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};

use super::library::{Library, Shelf, read_within};
use super::views::Site;

const POLL: Duration = Duration::from_millis(400);
const TEXT: &str = "text/plain; charset=utf-8";
const NO_SUCH_PATH: &str = "There is nothing at this address.";

struct Studio {
    library: Library,
    page: PathBuf,
}

type Shared = State<Arc<Studio>>;
type Answer = Result<Response, String>;

/// `page` is the folder of the built page. Nothing here checks who is asking.
pub fn routes(library: Library, page: PathBuf) -> Router {
    Router::new()
        .route("/", get(|studio| page_file(studio, "index.html".into())))
        .route(
            "/assets/{name}",
            get(|studio, Path::<String>(name)| page_file(studio, format!("assets/{name}"))),
        )
        .route("/studio.json", get(site))
        .route("/data/index/{name}", get(index))
        .route("/data/runs/{name}", get(run))
        .route("/data/runs/{id}/{*path}", get(run_file))
        .route("/data/evals/{name}", get(trend))
        .route("/data/compare/{base}/{name}", get(comparison))
        .route("/api/debug", get(debug_log))
        .route("/api/events", get(events))
        .fallback(async || (StatusCode::NOT_FOUND, NO_SUCH_PATH))
        .layer(middleware::map_response(confine))
        .with_state(Arc::new(Studio { library, page }))
}

/// The page brings its own policy, which a static host must serve too. All else is inert.
async fn confine(mut response: Response) -> Response {
    let headers = response.headers_mut();
    let is_page = headers.get(header::CONTENT_TYPE).is_some_and(|it| it == media_type(".html"));
    let policy = if is_page { "frame-ancestors 'none'" } else { "default-src 'none'; sandbox" };
    for (name, value) in [
        ("content-security-policy", policy),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => TEXT,
    }
}

fn typed(media_type: &'static str, bytes: Vec<u8>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], bytes).into_response()
}

fn json(value: impl Serialize) -> Response {
    Json(value).into_response()
}

fn stem(name: &str) -> Result<&str, String> {
    name.strip_suffix(".json").ok_or_else(|| NO_SUCH_PATH.into())
}

async fn off_thread(work: impl FnOnce() -> Answer + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(work).await {
        Ok(answer) => answer.map_err(|why| (StatusCode::NOT_FOUND, why)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn from_shelf(
    State(studio): Shared,
    read: impl FnOnce(Shelf) -> Answer + Send + 'static,
) -> Response {
    off_thread(move || read(studio.library.shelf())).await
}

async fn page_file(State(studio): Shared, path: String) -> Response {
    let read = move || Some(typed(media_type(&path), read_within(&studio.page, &path)?));
    off_thread(move || read().ok_or_else(|| NO_SUCH_PATH.into())).await
}

async fn site(State(studio): Shared) -> Response {
    json(Site::new(studio.library.project(), None))
}

async fn index(studio: Shared, Path(name): Path<String>) -> Response {
    from_shelf(studio, move |shelf| {
        Ok(match stem(&name)? {
            "manifest" => json(shelf.manifest()),
            month => json(shelf.months().remove(month).unwrap_or_default()),
        })
    })
    .await
}

async fn run(studio: Shared, Path(name): Path<String>) -> Response {
    from_shelf(studio, move |shelf| Ok(json(shelf.view(stem(&name)?)?.0))).await
}

/// An agent may have written it, so it is never given a type that a browser would run.
async fn run_file(studio: Shared, Path((id, path)): Path<(String, String)>) -> Response {
    let media_type = if path.ends_with(".png") { "image/png" } else { TEXT };
    from_shelf(studio, move |shelf| Ok(typed(media_type, shelf.file(&id, &path)?))).await
}

async fn trend(studio: Shared, Path(name): Path<String>) -> Response {
    from_shelf(studio, move |shelf| shelf.trend(stem(&name)?).map(json)).await
}

async fn comparison(studio: Shared, Path((base, name)): Path<(String, String)>) -> Response {
    from_shelf(studio, move |shelf| shelf.comparison(&base, stem(&name)?).map(json)).await
}

#[derive(Deserialize)]
struct AttemptName {
    run: String,
    eval: String,
    cell: String,
    n: u32,
}

async fn debug_log(studio: Shared, Query(it): Query<AttemptName>) -> Response {
    from_shelf(studio, move |shelf| {
        Ok(typed(TEXT, shelf.debug_log(&it.run, &it.eval, &it.cell, it.n)?))
    })
    .await
}

/// `history.changed`, with the ids of the runs that came, went or grew.
///
/// It polls, because no file changes when a runner is killed: only its lock goes.
async fn events(State(studio): Shared) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let look = move || {
        let studio = studio.clone();
        tokio::task::spawn_blocking(move || studio.library.shelf().stamps())
    };
    let seen = look().await.unwrap_or_default();
    let changes = stream::unfold((look, seen, POLL), |(look, seen, mut pause)| async move {
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            let now = look().await.ok()?;
            // A huge run in progress is slow to read, and the machine is busy running it.
            pause = POLL.max(began.elapsed() * 10);
            let gone = seen.keys().filter(|id| !now.contains_key(*id));
            let differing = now.keys().filter(|id| seen.get(*id) != now.get(*id));
            let changed: Vec<&String> = gone.chain(differing).collect();
            if !changed.is_empty() {
                let event = Event::default().event("history.changed").json_data(changed).ok()?;
                return Some((Ok(event), (look, now, pause)));
            }
        }
    });
    Sse::new(changes).keep_alive(KeepAlive::default())
}
