//! The chat page in Chromium.

use serde_json::json;

use crate::browser::{Browser, ENTER};
use crate::support::{Desk, count};

const ANSWERS: &str = "[...document.querySelectorAll('li.assistant')].map((it) => it.textContent)";
const READY: &str = "//button[@id = 'send'][not(@disabled)]";

async fn say(browser: &Browser, text: &str) {
    browser.sees(READY).await;
    browser.click("//input[@id = 'text']").await;
    browser.press(&format!("{text}{ENTER}")).await;
}

#[tokio::test]
async fn an_answer_and_a_refund_outlast_a_reload_and_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("desk.db");
    let place = ["--db", file.to_str().unwrap()];
    let (mut desk, browser) = (Desk::start(place).await, Browser::start().await);
    browser.visit(&desk.url).await;

    for (number, to) in [(1, 200), (2, 201)] {
        say(&browser, &format!("count {to}")).await;
        let answer = format!("(//li[@class = 'assistant'])[{number}]");
        browser.sees(&format!("{answer}[contains(., ' 20 ')][not(contains(., '199'))]")).await;
        match number {
            1 => browser.visit(&desk.url).await,
            _ => desk.restart(place).await,
        }
        browser.sees(&format!("{answer}[contains(., '199')]")).await;
        browser.sees(READY).await;
    }
    assert_eq!(browser.evaluate(ANSWERS).await, json!([count(200), count(201)]));

    say(&browser, "refund 500").await;
    let waiting = "//*[@id = 'status'][contains(., 'supervisor')]";
    browser.sees(waiting).await;
    desk.restart(place).await;
    browser.visit(&desk.url).await;
    browser.sees(waiting).await;
    desk.restart(place).await;
    desk.approve_first().await;
    browser.sees("//*[@id = 'refunded'][. = 'Refunded: 5.00']").await;

    say(&browser, "cancel 7").await;
    browser.sees("//*[@id = 'question'][not(@hidden)]").await;
    let below = "((it) => it.scrollHeight - it.scrollTop - it.clientHeight)(document.querySelector('main'))";
    assert_eq!(
        browser.evaluate(&format!("{below} < 2")).await,
        true,
        "the question hides the call"
    );
    browser.visit(&desk.url).await;
    browser.click("//*[@id = 'approve']").await;
    say(&browser, "<img src=x>").await;
    browser.sees("//li[@class = 'assistant'][contains(., 'message 5')]").await;
    browser.sees("//li[@class = 'user'][. = '<img src=x>']").await;
    browser.sees(READY).await;
    let answers = json!([
        count(200),
        count(201),
        r#"The result is {"refunded_in_all":500}"#,
        r#"The result is {"cancelled":7}"#,
        "That is message 5 from you.",
    ]);
    assert_eq!(browser.evaluate(ANSWERS).await, answers);
    assert_eq!(browser.evaluate("document.querySelectorAll('li.tool').length").await, 2);
}
