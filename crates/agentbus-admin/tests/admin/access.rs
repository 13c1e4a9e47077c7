//! Who may do what.

use agentbus::{ErrorKind, Runtime};
use agentbus_admin::{Access, Admin};
use reqwest::Method;
use serde_json::json;

use crate::support::*;

const LOOKS: [&str; 7] =
    ["", "/console/main.js", "/health", "/metrics", "/api/overview", "/api/agents", "/api/backup"];
const CHANGES: [&str; 5] = [
    "/api/erase",
    "/api/cancel",
    "/api/reminders/cancel",
    "/api/dead-letters/requeue",
    "/api/dead-letters/discard",
];

fn in_query(token: &str) -> String {
    format!(
        "?{}",
        form_urlencoded::Serializer::new(String::new()).append_pair("token", token).finish()
    )
}

#[tokio::test]
async fn every_route_needs_the_token() {
    let service = Service::start().await;
    let all =
        LOOKS.map(|it| (Method::GET, it)).into_iter().chain(CHANGES.map(|it| (Method::POST, it)));
    for (method, path) in all {
        let request = || service.request(method.clone(), path);
        for refused in [
            request(),
            request().bearer_auth(""),
            request().bearer_auth(&TOKEN[1..]),
            request().basic_auth(TOKEN, Some(TOKEN)),
        ] {
            assert_eq!(
                answer(refused).await,
                (401, json!({ "error": "the request is not authorized" })),
                "{path}"
            );
        }
    }
    for path in LOOKS {
        assert_eq!(service.get(path).await.0, 200, "{path}");
    }
    assert_eq!(
        answer(service.request(Method::GET, &format!("/api/agents{}", in_query(TOKEN)))).await.0,
        401
    );
}

#[test]
fn a_token_that_anybody_could_give_is_refused() {
    for token in ["", " ", "two words", "line\n"] {
        assert_eq!(
            Admin::with_token(&Runtime::single_threaded(), token).unwrap_err().kind(),
            ErrorKind::InvalidOption
        );
    }
}

#[tokio::test]
async fn a_browser_signs_in_by_the_address_and_then_has_a_cookie() {
    let service = Service::start().await;
    let page =
        |token| service.request(Method::GET, &in_query(token)).header("accept", "text/html").send();
    let refused = page("guess").await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers().get("set-cookie")), (401, None));
    assert!(refused.text().await.unwrap().contains("Sign in"));

    let admitted = page(TOKEN).await.unwrap();
    let (cookie, attributes) =
        admitted.headers()["set-cookie"].to_str().unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/ops/admin; HttpOnly; SameSite=Lax");
    let request =
        service.request(Method::GET, "/api/agents").header("cookie", format!("other=1; {cookie}"));
    assert_eq!(answer(request).await.0, 200);
    assert!(
        admitted.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
    assert!(admitted.text().await.unwrap().contains(r#"src="./admin/console/main.js""#));
}

#[tokio::test]
async fn nothing_changes_unless_that_is_allowed() {
    let service = Service::with(|runtime| Admin::with_token(runtime, TOKEN).unwrap()).await;
    for path in CHANGES {
        assert_eq!(
            service.post(path, json!({})).await,
            (403, json!({ "error": "changes are not allowed here" }))
        );
    }
    assert_eq!(service.get("/api/overview").await.1["may_change"], false);
}

#[tokio::test]
async fn a_programs_own_check_decides_for_each_request() {
    let check = async |request: axum::http::request::Parts| match request
        .headers
        .get("x-role")
        .map(|it| it.as_bytes())
    {
        Some(b"on-call") => Access::Change,
        Some(_) => Access::Read,
        None => Access::Denied,
    };
    let service = Service::with(|runtime| Admin::with_check(runtime, check).allow_changes()).await;
    let erase = || service.request(Method::POST, "/api/erase").json(&json!({ "agents": [] }));
    assert_eq!(answer(erase()).await.0, 401);
    assert_eq!(answer(erase().header("x-role", "guest")).await.0, 403);
    assert_eq!(answer(erase().header("x-role", "on-call")).await.0, 200);
}

#[tokio::test]
async fn a_page_on_another_site_can_link_to_the_console_and_do_nothing_else() {
    let service = Service::with(|runtime| {
        Admin::with_check(runtime, async |_| Access::Change).allow_changes()
    })
    .await;
    let own = service.url.strip_suffix("/ops/admin").unwrap();
    let discard = || service.request(Method::POST, "/api/dead-letters/discard");
    for (name, value, status) in [
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
        ("origin", "http://shop.example", 403),
        ("origin", "null", 403),
        ("origin", &format!("{own}0"), 403),
        ("origin", own, 200),
        ("sec-fetch-site", "same-origin", 200),
    ] {
        assert_eq!(
            answer(discard().json(&json!({})).header(name, value)).await.0,
            status,
            "{name}: {value}"
        );
    }
    // All that a form can send.
    assert_eq!(answer(discard().header("content-type", "text/plain").body("{}")).await.0, 415);
    let linked =
        |path| answer(service.request(Method::GET, path).header("sec-fetch-site", "cross-site"));
    assert_eq!((linked("").await.0, linked("/api/backup").await.0), (200, 403));
}
