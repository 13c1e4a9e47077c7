//! The page of results.

use agentbus_sim::{Chart, Estimate, Map, Position, Report};

fn html(chart: Chart) -> String {
    Report::new("Chart").chart(chart).to_html().unwrap()
}

#[test]
fn text_stays_text_wherever_it_stands() {
    let text = "</svg><script>alert(1)</script>";
    let chart = Chart::new(text, text).line(text, [(0.0, 1.0)]).line("other", [(1.0, 2.0)]);
    let report = Report::new(text).heading(text).text(text).chart(chart).table([text], [[text]]);
    let html = report.to_html().unwrap();
    assert_eq!((html.matches("<script").count(), html.matches("&lt;script&gt;").count()), (0, 9));
    assert!(!html.contains("src=") && !html.contains("href="), "it needs no other file");

    let map = Map::new(text).points(text, [Position::default()]).lines(text, []);
    let bars = Chart::new("", "").bars("", [("<b>", 1.0)]);
    let html = Report::new("").map(map).chart(bars).to_html().unwrap();
    assert!(!html.contains("<script") && !html.contains("<b>") && html.contains("&lt;b&gt;"));
}

#[test]
fn empty_flat_and_extreme_lines_can_be_drawn() {
    let lines: [&[f64]; 5] =
        [&[], &[3.0, 3.0], &[f64::NAN, f64::INFINITY, 1.0], &[-1e99, 1e99], &[1e15, 1e15 + 1.0]];
    for values in lines {
        let chart = Chart::new("Values", "Step")
            .line("all", (0..).map(f64::from).zip(values.iter().copied()));
        let html = Report::new("Odd").chart(chart).to_html().unwrap();
        assert!(html.contains("<svg") && !html.contains("NaN"), "{values:?}");
    }
}

#[test]
fn a_long_table_is_cut_and_says_so() {
    let html = Report::new("Long").table(["n"], (0..1001).map(|n| [n])).to_html().unwrap();
    assert_eq!(html.matches("<td").count(), 1000);
    assert!(html.contains("Only the first 1000 rows"));
}

#[test]
fn a_missing_value_leaves_a_gap_in_a_line_and_its_band_and_has_no_bar() {
    const BLUE: &str = "#0072B2";
    let count = |html: &str, tag| {
        html.lines().filter(|it| it.starts_with(tag) && it.contains(BLUE)).count()
    };
    let values = [1.0, 2.0, f64::NAN, 4.0, 5.0].map(|it| Estimate::new(it, it - 1.0, it + 1.0));
    let line = html(
        Chart::new("Values", "Step").line_with_intervals("a", (0..).map(f64::from).zip(values)),
    );
    assert_eq!((count(&line, "<polyline"), count(&line, "<polygon")), (2, 2));

    let bars = html(
        Chart::new("Values", "Arm")
            .bars("a", [("one", Some(1.0)), ("none", None), ("zero", Some(0.0))]),
    );
    assert_eq!(count(&bars, "<rect"), 4, "a filling and an outline for each of two");
    assert!(
        ["one", "none", "zero"].iter().all(|name| bars.lines().any(|it| it == *name)),
        "{bars}"
    );
    let whiskers = |html: String| html.matches("<polyline").count();
    let with = |value: Estimate| {
        whiskers(html(Chart::new("", "").bars("a", [("b", value), ("c", 9.0.into())])))
    };
    assert_eq!(with(values[1]) - with(2.0.into()), 3);
}

/// The expected values are those of R's `t.test` and `prop.test(correct = FALSE)`.
#[test]
fn intervals_are_students_and_wilsons() {
    let first = |count: u32| Estimate::mean((1..=count).map(f64::from).chain([f64::NAN]));
    for (estimate, low, high) in [
        (first(2), -4.853102, 7.853102),
        (first(7), 2.002105, 5.997895),
        (first(100), 44.743491, 56.256509),
        (Estimate::share(3, 10), 0.1077913, 0.6032219),
        (Estimate::share(0, 10), 0.0, 0.2775328),
    ] {
        let ends = estimate.interval.unwrap();
        assert!((ends.0 - low).abs() < 1e-3 && (ends.1 - high).abs() < 1e-3, "{estimate:?}");
    }
    assert!(
        first(0).value.is_nan() && first(1) == 1.0.into() && Estimate::share(0, 0).value.is_nan()
    );
}
