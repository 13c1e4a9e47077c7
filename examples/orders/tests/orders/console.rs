//! The console in Chromium, as the person on call uses it.

use std::fs::rename;

use tempfile::tempdir;

use crate::browser::{Browser, ENTER};
use crate::support::{LARGE, Shop, books, until};

const OPTIONS: [&str; 2] = ["--admin", "127.0.0.1:0"];
const MARKUP: &str = "<img src=x onerror=alert(1)><b id=injected>";

fn section(title: &str, text: &str) -> String {
    format!("//section[starts-with(h2, '{title}')][contains(., '{text}')]")
}

#[tokio::test]
async fn stuck_order_is_found_explained_cancelled_and_requeued() {
    let folder = tempdir().unwrap();
    let (mut shop, browser) =
        tokio::join!(Shop::open_with(folder.path(), &OPTIONS), Browser::start());
    let [ledger, away] = ["ledger", "away"].map(|name| folder.path().join(name));
    assert_eq!(shop.place("ann", 1, 500).await, "shipped");
    rename(&ledger, &away).unwrap();
    browser.visit(&shop.console().await).await;

    let why = section("Busiest", "the provider cannot charge");
    tokio::select! {
        status = shop.place("bo", 2, 700) => panic!("it ended as {status}"),
        () = browser.sees(&why) => {}
    }
    browser.press("3").await;
    browser.sees(&section("Who waits", "a retry")).await;
    browser.click("//td/a[. = 'order/2']").await;
    browser.sees(&section("Now", "the provider cannot charge")).await;
    browser.sees(&section("Mail", "700")).await;
    browser.click("//button[. = 'Cancel handler']").await;
    browser.click("//dialog//button[. = 'Cancel handler']").await;
    browser.sees(&section("Dead letters", "Place")).await;

    rename(&away, &ledger).unwrap();
    browser.press("5").await;
    browser.sees("//h1[. = 'Dead letters']").await;
    browser.click("//tr[contains(., 'order/2')]//button[. = 'Requeue']").await;
    browser.sees("//p[. = 'There are no dead letters.']").await;

    browser.press("2").await;
    browser.sees("//input[@name = 'search']").await;
    browser.press("/order/2").await;
    browser.sees("//tbody[count(tr) = 1][contains(., 'order/2')]").await;
    browser.press(&ENTER.repeat(2)).await;
    browser.sees(&section("State", "shipped")).await;
    browser.click(&format!("{}//a[. = 'Place']", section("Latest requests", ""))).await;
    browser.sees("//*[@aria-label = 'Sequence diagram'][contains(., 'stock/lamp')][contains(., 'effect ship')]").await;
    assert_eq!(books(folder.path())[&2], ["charge", "ship"]);
}

#[tokio::test]
async fn shared_link_has_no_token_and_a_customers_markup_stays_text() {
    let folder = tempdir().unwrap();
    let (mut shop, browser) =
        tokio::join!(Shop::open_with(folder.path(), &OPTIONS), Browser::start());
    let console = shop.console().await;
    let (address, token) = console.split_once("?token=").unwrap();
    tokio::select! {
        status = shop.place(MARKUP, 1, LARGE) => panic!("it ended as {status}"),
        () = until(async || shop.track(MARKUP, 1).await == "awaiting_approval") => {}
    }

    let link = format!("{address}#/agent?id=order%2F1");
    browser.visit(&link).await;
    browser.click("//input[@name = 'token']").await;
    browser.press(&format!("{token}{ENTER}")).await;
    browser.sees(&section("State", MARKUP)).await;
    browser.sees(&section("Reminders", "Decide")).await;
    assert_eq!(browser.evaluate("location.href").await, link);
    assert_eq!(browser.evaluate("document.cookie").await, "");

    browser.visit(&format!("{address}#/agent?id=order/{MARKUP}")).await;
    browser.sees(&format!("//h1[contains(., '{MARKUP}')]")).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('img, #injected').length").await, 0);
    let elsewhere = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(elsewhere).await, 0);
}
