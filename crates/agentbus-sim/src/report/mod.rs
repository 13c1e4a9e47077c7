//! One self-contained page of results.

mod axis;
mod chart;
mod estimate;
mod figure;
mod map;

use std::fmt::Display;
use std::path::Path;

use html_escape::encode_text;

pub use self::chart::Chart;
pub use self::estimate::Estimate;
pub use self::map::Map;
use crate::error::Result;
use crate::files::write_atomically;

const MAX_ROWS: usize = 1000;

/// An HTML page of text, charts, maps and tables. It needs no other file, no network and no script, and
/// whatever text it is given is shown as text.
///
/// ```
/// # use agentbus_sim::{Chart, Report};
/// let html = Report::new("Rumours")
///     .text("Rule-based sample agents.")
///     .chart(Chart::new("Agents who have heard", "Step").line("heard", [(0.0, 1.0), (1.0, 4.0)]))
///     .table(["Agent", "Said"], [["7", "<b>It is true</b>"]])
///     .to_html()?;
/// assert!(html.contains("&lt;b&gt;It is true"));
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Report {
    title: String,
    sections: Vec<Section>,
}

#[derive(Clone, Debug)]
enum Section {
    Html(String),
    /// Figures that follow each other stand side by side.
    Figures(Vec<Figure>),
}

#[derive(Clone, Debug)]
enum Figure {
    Chart(Chart),
    Map(Map),
}

impl Report {
    /// A page with only a title.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), sections: Vec::new() }
    }

    /// Adds a heading.
    pub fn heading(self, text: &str) -> Self {
        self.html(element("h2", "", text))
    }

    /// Adds a paragraph.
    pub fn text(self, text: &str) -> Self {
        self.html(element("p", "", text))
    }

    /// Adds a chart.
    pub fn chart(self, chart: Chart) -> Self {
        self.figure(Figure::Chart(chart))
    }

    /// Adds a map.
    pub fn map(self, map: Map) -> Self {
        self.figure(Figure::Map(map))
    }

    /// Adds a table of the first 1,000 rows, and says so if there are more.
    pub fn table(
        self,
        header: impl IntoIterator<Item: Display>,
        rows: impl IntoIterator<Item: IntoIterator<Item: Display>>,
    ) -> Self {
        fn texts(cells: impl IntoIterator<Item: Display>) -> Vec<String> {
            cells.into_iter().map(|cell| cell.to_string()).collect()
        }
        let mut rows = rows.into_iter();
        let shown: Vec<_> = rows.by_ref().take(MAX_ROWS).map(texts).collect();
        let is_number =
            |cell: &String| cell.is_empty() || cell.trim_end_matches('%').parse::<f64>().is_ok();
        let header = texts(header);
        let numeric =
            (0..header.len()).map(|at| shown.iter().filter_map(|row| row.get(at)).all(is_number));
        let numeric: Vec<_> = numeric.collect();
        let line = |tag: &str, cells: &[String]| {
            let class = |at| if numeric.get(at) == Some(&true) { " class=\"number\"" } else { "" };
            let cells = cells.iter().enumerate().map(|(at, cell)| element(tag, class(at), cell));
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        };
        let (head, body) = (line("th", &header), shown.iter().map(|row| line("td", row)));
        let body: String = body.collect();
        let report = self.html(format!("<div class=\"table\"><table>\n{head}{body}</table></div>"));
        match rows.next() {
            Some(_) => report.text(&format!("Only the first {MAX_ROWS} rows are shown.")),
            None => report,
        }
    }

    /// The page.
    pub fn to_html(&self) -> Result<String> {
        let mut body = String::new();
        for section in &self.sections {
            body += &match section {
                Section::Html(html) => format!("{html}\n"),
                Section::Figures(figures) => {
                    let figures = figures.iter().map(|figure| match figure {
                        Figure::Chart(chart) => chart.to_html(),
                        Figure::Map(map) => map.to_html(),
                    });
                    let figures: Result<String> = figures.collect();
                    format!("<div class=\"charts\">\n{}</div>\n", figures?)
                }
            };
        }
        Ok(format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>\n{body}</html>\n",
            include_str!("style.css"),
            title = encode_text(&self.title),
        ))
    }

    /// Writes the page, in place of any file at `path`. It blocks.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically(path, self.to_html()?)
    }

    fn figure(mut self, figure: Figure) -> Self {
        match self.sections.last_mut() {
            Some(Section::Figures(figures)) => figures.push(figure),
            _ => self.sections.push(Section::Figures(vec![figure])),
        }
        self
    }

    fn html(mut self, html: String) -> Self {
        self.sections.push(Section::Html(html));
        self
    }
}

fn element(tag: &str, attributes: &str, text: &str) -> String {
    format!("<{tag}{attributes}>{}</{tag}>", encode_text(text))
}
