//! Serves the console's files from the binary.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;

use crate::state::Shared;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/console/", $name), include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "style.css",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "history.js",
    "main.js",
    "parts.js",
    "screens/agent.js",
    "screens/agents.js",
    "screens/approvals.js",
    "screens/dead-letters.js",
    "screens/overview.js",
    "screens/reminders.js",
    "screens/request.js",
    "screens/requests.js",
    "screens/waits.js",
    "screens/workers.js",
];

pub(crate) fn routes() -> Router<Shared> {
    FILES.iter().fold(Router::new().route("/", get(page)), |router, &(path, text)| {
        let kind = if path.ends_with(".css") {
            "text/css; charset=utf-8"
        } else {
            "text/javascript; charset=utf-8"
        };
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}

/// Nested at `/admin`, the page is not in the folder of its files. Its links stay relative, for a proxy in front.
async fn page(OriginalUri(uri): OriginalUri) -> Html<String> {
    let last = uri.path().rsplit('/').next().unwrap_or_default();
    let escaped = last.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;");
    let folder = if last.is_empty() { ".".to_owned() } else { format!("./{escaped}") };
    Html(include_str!("../console/index.html").replace("{folder}", &folder))
}
