//! Line charts, drawn as SVG.

use plotters::prelude::*;

use crate::error::{Error, Result};

/// The Okabe–Ito colours, which people with colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// Values beyond this are left out, as the span of an axis must be finite.
const LARGEST: f64 = 1e100;

/// A line chart for a [`Report`](crate::Report).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Chart {
    pub(super) title: String,
    x_label: String,
    lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Chart {
    /// A chart with no lines yet. The title says what is on the vertical axis.
    pub fn new(title: impl Into<String>, x_label: impl Into<String>) -> Self {
        Self { title: title.into(), x_label: x_label.into(), lines: Vec::new() }
    }

    /// Adds a line through these points. Those that are not finite are left out.
    pub fn line(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let drawable = |(x, y): &(f64, f64)| x.abs() <= LARGEST && y.abs() <= LARGEST;
        self.lines.push((name.into(), points.into_iter().filter(drawable).collect()));
        self
    }

    /// Each line's name with its colour in CSS, if there is more than one line.
    pub(super) fn legend(&self) -> impl Iterator<Item = (&str, String)> {
        let lines = self.lines.iter().zip(COLOURS.iter().cycle()).filter(|_| self.lines.len() > 1);
        lines.map(|((name, _), RGBColor(r, g, b))| (name.as_str(), format!("rgb({r},{g},{b})")))
    }

    pub(super) fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|cause| Error::other(cause).at("cannot draw a chart"))?;
        Ok(svg)
    }

    fn draw(&self, svg: &mut String) -> Result<(), agentbus::BoxError> {
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let xs = span(points().map(|point| point.0), 0.0);
        let ys = span(points().map(|point| point.1), 0.06);
        let (x_span, y_span) = (xs.end - xs.start, ys.end - ys.start);
        let whole_xs = points().all(|point| point.0.fract() == 0.0);
        let x_text = |&x: &f64| match whole_xs && (x - x.round()).abs() > 1e-6 {
            true => String::new(),
            false => label(x, x_span),
        };

        let area = SVGBackend::with_string(svg, (520, 290)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(18)
            .x_label_area_size(42)
            .y_label_area_size(62)
            .build_cartesian_2d(xs, ys)?;
        chart
            .configure_mesh()
            .x_desc(&self.x_label)
            .x_labels(8)
            .y_labels(7)
            .x_label_formatter(&x_text)
            .y_label_formatter(&|&y| label(y, y_span))
            .label_style(("sans-serif", 16))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .axis_style(BLACK.mix(0.5))
            .draw()?;
        for ((_, points), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let line = LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(if points.len() == 1 { 4 } else { 0 }))?;
        }
        Ok(area.present()?)
    }
}

/// The range of some values, with a margin, and never empty.
fn span(values: impl Iterator<Item = f64> + Clone, margin: f64) -> std::ops::Range<f64> {
    let low = values.clone().reduce(f64::min).unwrap_or(0.0);
    let high = values.reduce(f64::max).unwrap_or(1.0);
    let size = low.abs().max(high.abs());
    let is_flat = high - low <= (size * 1e-9).max(1e-12);
    let room = if is_flat { (size * 0.1).max(1.0) } else { (high - low) * margin };
    low - room..high + room
}

/// A number on an axis, in thousands or more where those tell its ticks apart.
fn label(value: f64, span: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let unit = units.into_iter().find(|(unit, _)| value.abs() >= *unit && span >= unit / 10.0);
    let (unit, suffix) = unit.unwrap_or((1.0, ""));
    let decimals = (2.0 - (span / unit).log10().floor()).clamp(0.0, 15.0) as usize;
    let text = format!("{:.decimals$}", value / unit);
    let text = if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
    match text {
        _ if value.abs() >= 1e16 => format!("{value:.2e}"),
        "-0" => "0".to_owned(),
        _ => format!("{text}{suffix}"),
    }
}
